#![no_main]

use fleetwatch::fuzzing;
use fleetwatch_fuzz::Model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&flags, input)) = input.split_first() else { return };
    let mut parts = input.rsplit(|&byte| byte == 0);
    let json = parts.next().unwrap_or_default();
    let pointers = parts
        .filter_map(|pointer| str::from_utf8(pointer).ok())
        .filter(|&pointer| fuzzing::projection(false, false, &[pointer]).is_ok())
        .collect();
    let model =
        Model { metadata_only: flags & 1 != 0, keep_managed_fields: flags & 2 != 0, pointers };
    model.check(json, fuzzing::pack(json, &model.projection()).ok().as_ref());
});
