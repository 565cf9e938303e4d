#![no_main]

use fleetwatch::FieldSelector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(selector) = text.parse::<FieldSelector>() else { return };
    assert!(selector.implies(&selector));
    assert_eq!(selector.clone().and(selector.clone()), selector);
    // Printing can lengthen a selector past the limit of 64 KiB.
    let printed = selector.to_string();
    if printed.len() <= 64 << 10 {
        assert_eq!(printed.parse::<FieldSelector>(), Ok(selector));
    }
});
