//! What random rules by number do not reach: names, fences, repairs and limits.

use cgdev_state::limits::{MAX_RANGES, MAX_RULES, MINORS};
use cgdev_state::*;

use crate::base_of;

fn char_rule(verdict: Verdict, major: Option<u32>, minor: Option<u32>) -> Rule {
    Rule::new(verdict, Selector::new(Some(DeviceType::Char), major, minor).unwrap(), Access::all())
}

fn named(verdict: Verdict, minor: u32) -> Rule {
    let referents = vec![Selector::new(Some(DeviceType::Char), Some(60), Some(minor)).unwrap().into()];
    let (name, resolution) = (Name::Path("/dev/x".into()), Resolution::Resolved);
    let named = Named { name, optional: false, create_nodes: false, resolution, referents };
    Subject::Named(Box::new(named)).into_rule(verdict, Access::all())
}

#[test]
fn a_name_overrides_its_own_earlier_rule_unless_its_numbers_have_moved() {
    let by_number = char_rule(Verdict::Deny, Some(60), Some(1));
    let toggled = vec![by_number.clone(), named(Verdict::Deny, 1), named(Verdict::Allow, 1)];
    assert_eq!(base_of(Verdict::Allow, toggled).base, [by_number, named(Verdict::Allow, 1)]);
    assert_eq!(base_of(Verdict::Allow, vec![named(Verdict::Deny, 1), named(Verdict::Deny, 2)]).base.len(), 2);
}

#[test]
fn a_fence_takes_from_the_base_but_not_from_edits_or_spared_devices() {
    let mut set = RuleSet::default();
    set.fence = Some(Fence::new(vec![Selector::whole_major(DeviceType::Char, 60).unwrap()], vec![node(255)]));
    set.edit(&Owner::default(), [named(Verdict::Allow, 1)]);
    let table = set.table().unwrap();
    assert_eq!([0, 1, 255].map(|minor| table.passes(node(minor), Access::READ)), [false, true, true]);
    assert_eq!(set.explain(node(0), Access::READ), Reason::Fence);
}

#[test]
fn wildcard_majors_multiply_only_where_rows_differ() {
    let any_major = (0..2000).map(|n| char_rule(Verdict::Allow, None, Some(2 * n)));
    let alike = (0..2000).map(|major| char_rule(Verdict::Allow, Some(2 * major), Some(9001)));
    assert!(base_of(Verdict::Deny, any_major.clone().chain(alike).collect()).table().unwrap().ranges().len() < 9000);
    let distinct = (0..100).map(|major| char_rule(Verdict::Allow, Some(major), Some(9001 + major)));
    assert_eq!(base_of(Verdict::Deny, any_major.chain(distinct).collect()).table(), Err(LimitError::Ranges));
}

fn node(minor: u32) -> Node {
    Node::new(DeviceType::Char, 60, minor).unwrap()
}

fn on_minor(verdict: Verdict, minor: u32) -> Rule {
    char_rule(verdict, Some(60), Some(minor))
}

fn pending_deny() -> Rule {
    let (name, resolution) = (Name::Path("/dev/later".into()), Resolution::Pending);
    let named = Named { name, optional: true, create_nodes: false, resolution, referents: Vec::new() };
    Subject::Named(Box::new(named)).into_rule(Verdict::Deny, Access::all())
}

fn owner(name: &str) -> Owner {
    name.parse().unwrap()
}

#[test]
fn a_name_gives_way_to_a_later_rule_for_every_device() {
    let everything = Rule::new(Verdict::Deny, Selector::ALL, Access::all());
    assert_eq!(base_of(Verdict::Allow, vec![named(Verdict::Allow, 1), everything.clone()]).base, [everything]);
}

#[test]
fn an_explanation_names_the_rule_that_decides() {
    let mut set = base_of(Verdict::Deny, vec![on_minor(Verdict::Deny, 0), on_minor(Verdict::Allow, 1)]);
    set.edit(&owner("a"), [on_minor(Verdict::Allow, 2)]);
    set.edit(&owner("b"), [on_minor(Verdict::Deny, 2)]);
    set.fence = Some(Fence::new(vec![node(3).into(), node(4).into()], vec![node(4)]));
    let expected = [
        "rule 2, `allow c 60:1 rwm`",
        "`deny c 60:2 rwm` of owner b",
        "the fence round unclaimed accelerators",
        "default deny",
    ];
    assert_eq!([1, 2, 3, 4].map(|minor| set.explain(node(minor), Access::READ).to_string()), expected);
}

#[test]
fn the_owner_repair_never_grants() {
    let mut set = base_of(Verdict::Deny, Vec::new());
    set.edit(&Owner::repair(), [on_minor(Verdict::Allow, 1)]);
    assert!(!set.table().unwrap().passes(node(1), Access::READ));
    assert_eq!(set.explain(node(1), Access::READ), Reason::by_default(Verdict::Deny));
}

#[test]
fn tidying_in_place_drops_overridden_rules_and_owners_without_any() {
    let mut set = RuleSet::default();
    set.base = vec![on_minor(Verdict::Allow, 1), on_minor(Verdict::Deny, 1)];
    set.edits = [(owner("a"), Vec::new()), (owner("b"), set.base.clone())].into();
    set.tidy();
    assert_eq!((&set.base[..], set.edits.keys().collect()), (&[on_minor(Verdict::Deny, 1)][..], vec![&owner("b")]));
    assert_eq!(set.edits[&owner("b")], set.base);
}

#[test]
fn a_flattened_policy_keeps_its_names_and_ends_in_the_denies_that_wait() {
    let mut set = base_of(Verdict::Deny, Vec::new());
    set.edit(&owner("a"), [pending_deny(), on_minor(Verdict::Deny, 2)]);
    set.edit(&owner("b"), [named(Verdict::Allow, 1)]);
    let rules = set.flatten().unwrap().rules;
    let rules: Vec<_> = rules.iter().map(|(verdict, device)| format!("{verdict} {device}")).collect();
    assert_eq!(rules, ["deny c 60:2 rwm", "allow /dev/x:rwm", "deny /dev/later:rwm"]);
}

#[test]
fn conforming_keeps_what_is_in_force_or_waits_and_drops_a_deny_that_was_lifted() {
    let kept = [on_minor(Verdict::Allow, 1), on_minor(Verdict::Deny, 2), pending_deny()];
    let mut set = base_of(Verdict::Allow, Vec::new());
    set.edit(&owner("a"), kept.clone());
    let (expected, in_force) = (set.clone(), set.table().unwrap());
    set.edit(&owner("a"), [on_minor(Verdict::Deny, 3)]);
    set.edit(&owner("b"), [on_minor(Verdict::Deny, 4)]);
    set.conform_to(&in_force).unwrap();
    assert_eq!(set, expected);
}

#[test]
fn a_policy_past_the_limit_of_rules_may_shrink_but_not_grow() {
    let mut set = RuleSet::default();
    set.base = vec![on_minor(Verdict::Deny, 0); MAX_RULES - 2];
    set.edit(&owner("a"), [on_minor(Verdict::Deny, 1), on_minor(Verdict::Deny, 2)]);
    assert_eq!((set.rule_count(), set.check_growth(0)), (MAX_RULES, Ok(())));
    set.edit(&owner("b"), [on_minor(Verdict::Deny, 3)]);
    assert_eq!([MAX_RULES, MAX_RULES + 1].map(|before| set.check_growth(before)), [Err(LimitError::Rules), Ok(())]);
}

#[test]
fn a_table_holds_exactly_as_many_ranges_as_its_limit() {
    let mut builder = TableBuilder::new();
    builder.push(DeviceType::Block, 0, (0..MAX_RANGES as u32).map(|minor| (minor, minor % 2 == 0))).unwrap();
    assert_eq!(builder.push(DeviceType::Char, 0, [(0, true)]), Err(LimitError::Ranges));
}

#[test]
fn only_a_table_that_passes_everything_is_unrestricted() {
    let tables = [Vec::new(), vec![on_minor(Verdict::Deny, 1)]].map(|rules| base_of(Verdict::Allow, rules).table());
    assert_eq!(tables.map(|table| table.unwrap().is_unrestricted()), [true, false]);
}

#[test]
fn rows_with_the_same_hash_stay_apart() {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Colliding(u32);
    impl std::hash::Hash for Colliding {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }
    let mut builder = TableBuilder::new();
    for major in 0..6 {
        builder.push(DeviceType::Block, major, [(0, Colliding(major % 3))]).unwrap();
    }
    let table = builder.finish();
    let values = [0, 1, 2, 3, 4, 5].map(|major| table.get(Node::new(DeviceType::Block, major, 0).unwrap()).0);
    assert_eq!((values, table.ranges().len()), ([0, 1, 2, 0, 1, 2], 3));
}

#[test]
fn a_rule_for_the_last_minor_starts_no_range_past_it() {
    let table = base_of(Verdict::Deny, vec![on_minor(Verdict::Allow, MINORS - 1)]).table().unwrap();
    assert_eq!(table.ranges().iter().map(|range| range.0).max(), Some(MINORS - 1));
}

#[test]
fn a_search_among_block_devices_stops_before_the_first_character_major() {
    let table = base_of(Verdict::Allow, vec![char_rule(Verdict::Deny, Some(0), None)]).table().unwrap();
    let blocks = Selector::new(Some(DeviceType::Block), None, None).unwrap();
    assert_eq!(table.find(blocks, |requests| requests == Requests::NONE), None);
}
