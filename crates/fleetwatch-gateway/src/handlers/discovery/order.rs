//! One order of names that agrees with the orders of several members.

use indexmap::IndexSet;

/// Puts `names` in an order that keeps each of `orders`, which may have other names too. Where these
/// disagree the earlier one counts, and where they say nothing `names` keep their order.
pub(super) fn merge<'a, 'b>(
    names: Vec<&'a str>,
    orders: impl Iterator<Item = impl Iterator<Item = &'b str>>,
) -> Vec<&'a str> {
    let names: IndexSet<_> = names.into_iter().collect();
    let numbered = orders.map(|order| {
        let numbers: IndexSet<_> = order.filter_map(|name| names.get_index_of(name)).collect();
        Vec::from_iter(numbers)
    });
    let mut orders = Vec::from_iter(numbered.collect::<IndexSet<_>>());
    // For each name that is still to be placed, in how many orders another comes before it.
    let mut blocked = vec![Some(0_usize); names.len()];
    for number in orders.iter().flat_map(|order| order.iter().skip(1)) {
        blocked[*number] = blocked[*number].map(|count| count + 1);
    }
    let mut merged = Vec::with_capacity(names.len());
    while let Some(next) = (blocked.iter().position(|count| *count == Some(0)))
        .or_else(|| orders.iter().find_map(|order| order.first().copied()))
    {
        merged.push(names[next]);
        blocked[next] = None;
        for order in &mut orders {
            if let [first, second, ..] = order[..]
                && first == next
            {
                blocked[second] = blocked[second].map(|count| count - 1);
            }
            order.retain(|number| *number != next);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    fn merge(orders: &[&str]) -> String {
        let orders = orders.iter().map(|order| order.split(' '));
        super::merge(vec!["a", "b", "c", "d"], orders).join(" ")
    }

    #[test]
    fn every_members_order_is_kept_and_of_two_that_disagree_the_first() {
        assert_eq!(merge(&[]), "a b c d");
        assert_eq!(merge(&["c x c a"]), "b c a d");
        assert_eq!(merge(&["a", "d b", "b a"]), "c d b a");
        assert_eq!(merge(&["d c b a", "a b c d"]), "d c b a");
    }
}
