//! Tables, explanations and tidying against a plain reading of the rules.

mod examples;

use cgdev_state::limits::{MAJORS, MINORS};
use cgdev_state::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NAMED_MAJORS: [u32; 5] = [0, 1, 2, 70, MAJORS - 1];
const NAMED_MINORS: [u32; 5] = [0, 1, 2, 70, MINORS - 1];

fn nodes() -> impl Iterator<Item = Node> {
    let with_neighbours = |named: [u32; 5]| named.into_iter().chain([3, 69, 71, named[4] - 1]);
    DeviceType::BOTH.into_iter().flat_map(move |device_type| {
        with_neighbours(NAMED_MAJORS).flat_map(move |major| {
            with_neighbours(NAMED_MINORS).map(move |minor| Node::new(device_type, major, minor).unwrap())
        })
    })
}

fn verdict() -> impl Strategy<Value = Verdict> {
    prop_oneof![Just(Verdict::Allow), Just(Verdict::Deny)]
}

fn rules(most: usize) -> impl Strategy<Value = Vec<Rule>> {
    let number = |named: [u32; 5]| prop::option::weighted(0.7, prop::sample::select(named.to_vec()));
    let device_type = prop::option::weighted(0.7, prop::sample::select(DeviceType::BOTH.to_vec()));
    let rule = (verdict(), device_type, number(NAMED_MAJORS), number(NAMED_MINORS), 1..8u8).prop_map(
        |(verdict, device_type, major, minor, bits)| {
            Rule::new(verdict, Selector::new(device_type, major, minor).unwrap(), Access::from_bits_truncate(bits))
        },
    );
    prop::collection::vec(rule, 0..most)
}

/// Rules as they were given, and as a set has tidied them.
#[derive(Debug)]
struct Given {
    base: Vec<Rule>,
    owners: Vec<Vec<Rule>>,
    set: RuleSet,
}

fn given() -> impl Strategy<Value = Given> {
    (verdict(), rules(24), prop::collection::vec(rules(6), 0..4)).prop_map(|(default, base, owners)| {
        let mut set = RuleSet::default();
        set.set_base(default, base.clone());
        for (owner, rules) in owners.iter().enumerate() {
            rules.iter().for_each(|rule| set.edit(&owner.to_string().parse().unwrap(), [rule.clone()]));
        }
        Given { base, owners, set }
    })
}

impl Given {
    fn permitted(&self, node: Node) -> Access {
        let permits = |bit: &Access| {
            let last = |rules: &Vec<Rule>| rules.iter().rfind(|rule| rule.matches(node, *bit)).map(Rule::verdict);
            let edits: Vec<_> = self.owners.iter().filter_map(last).collect();
            match edits.is_empty() {
                true => last(&self.base).unwrap_or(self.set.default) == Verdict::Allow,
                false => !edits.contains(&Verdict::Deny),
            }
        };
        Access::all().iter().filter(permits).collect()
    }
}

fn base_of(default: Verdict, rules: Vec<Rule>) -> RuleSet {
    let mut set = RuleSet::default();
    set.set_base(default, rules);
    set
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_table_and_the_explanation_follow_the_rules_as_given(given in given(), request in 0..8u8) {
        let (table, request) = (given.set.table().unwrap(), Access::from_bits_truncate(request));
        for node in nodes() {
            prop_assert_eq!(table.get(node), Requests::permitting(given.permitted(node)), "{}", node);
            prop_assert_eq!(given.set.explain(node, request).verdict() == Verdict::Allow, table.passes(node, request));
        }
    }

    #[test]
    fn a_description_and_a_flattened_policy_give_the_same_table(given in given()) {
        let table = given.set.table().unwrap();
        let (default, rules) = table.describe().unwrap();
        prop_assert_eq!(&base_of(default, rules).table().unwrap(), &table);

        let flat = given.set.flatten().unwrap();
        let rules = flat.rules.iter().map(|(verdict, device)| match device.designation() {
            Designation::Numbers(selector) => Rule::new(*verdict, *selector, device.access().unwrap()),
            _ => unreachable!("no rule has a name"),
        });
        prop_assert_eq!(base_of(flat.default, rules.collect()).table().unwrap(), table);
    }

    #[test]
    fn any_policy_can_be_made_to_conform_to_any_table(mut stored in given(), in_force in given()) {
        let in_force = in_force.set.table().unwrap();
        stored.set.conform_to(&in_force).unwrap();
        prop_assert_eq!(stored.set.table().unwrap(), in_force);
    }

    #[test]
    fn an_intersection_passes_what_both_pass_and_find_gives_the_first(a in given(), b in given(), wanted in rules(3)) {
        let (a, b) = (a.set.table().unwrap(), b.set.table().unwrap());
        let both = a.intersect(&b).unwrap();
        prop_assert!(nodes().all(|node| both.get(node) == a.get(node) & b.get(node)));
        for (selector, access) in wanted.iter().flat_map(Rule::selectors) {
            let refused = nodes().filter(|&node| selector.matches(node) && !both.passes(node, access)).min();
            prop_assert_eq!(both.find(selector, |requests| !requests.passes(access)), refused);
        }
    }

    #[test]
    fn tidying_leaves_a_bit_to_a_rule_unless_a_later_one_covers_it(rules in rules(24)) {
        let covers = |later: Selector, earlier: Selector| {
            later.device_type().is_none_or(|own| earlier.device_type() == Some(own))
                && later.major().is_none_or(|own| earlier.major() == Some(own))
                && later.minor().is_none_or(|own| earlier.minor() == Some(own))
        };
        let listed: Vec<_> = rules.iter().flat_map(Rule::selectors).collect();
        let kept = listed.iter().enumerate().filter_map(|(index, &(selector, access))| {
            let covering = listed[index + 1..].iter().filter(|later| covers(later.0, selector));
            let left = covering.fold(access, |left, later| left - later.1);
            (!left.is_empty()).then(|| Rule::new(rules[index].verdict(), selector, left))
        });
        prop_assert_eq!(kept.collect::<Vec<_>>(), base_of(Verdict::Deny, rules).base);
    }

    #[test]
    fn repeating_edits_does_not_grow_the_policy(edits in rules(12)) {
        let mut set = RuleSet::default();
        set.edit(&Owner::default(), edits.clone());
        let once = set.clone();
        set.edit(&Owner::default(), edits);
        prop_assert_eq!(set, once);
    }
}
