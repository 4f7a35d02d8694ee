//! `docs/promises.md` names only tests that exist.

use std::fs;
use std::path::Path;

/// The page's tables have a file in the first column, and tests of it in the second.
#[test]
fn every_test_that_the_page_names_is_in_the_file_that_it_gives() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let (page, mut named) = (fs::read_to_string(docs.join("promises.md")).unwrap(), 0);
    for row in page.lines().filter_map(|line| line.strip_prefix("| [")) {
        let (file, tests) = row.split_once("](").and_then(|(_, rest)| rest.split_once(") |")).expect(row);
        let source = fs::read_to_string(docs.join(file)).expect(file);
        let attributed = source.split("#[test]").skip(1);
        let defined: Vec<_> =
            attributed.filter_map(|rest| Some(rest.split_once("fn ")?.1.split_once('(')?.0)).collect();
        for test in tests.split('`').skip(1).step_by(2) {
            assert!(defined.contains(&test), "{file} has no test {test}");
            named += 1;
        }
    }
    assert!(named > 30, "only {named} names were found, so the page's layout has changed");
}
