//! The manual and the plugin agree.

use crate::output;

const REFERENCE: &str = include_str!("../../../docs/reference.md");

/// The names in the first column of the table under a heading.
fn documented(heading: &str) -> Vec<&'static str> {
    let section = REFERENCE.split_once(heading).unwrap().1.lines().take_while(|line| !line.starts_with('#'));
    let cells = section.filter(|line| line.starts_with("| `")).filter_map(|line| line.split('|').nth(1));
    cells.flat_map(|cell| cell.split(',')).map(|name| name.trim_matches([' ', '`'])).collect()
}

#[test]
fn the_reference_lists_each_command_and_each_check() {
    let help = output(&["--help"], "");
    let listed = help.split_once("Commands:\n").unwrap().1.lines().filter_map(|line| line.split_whitespace().next());
    assert_eq!(documented("## Commands\n"), listed.take_while(|name| *name != "help").collect::<Vec<_>>());

    let help = output(&["doctor", "-h"], "");
    let checks = help.split_once("[possible values: ").unwrap().1.split_once(']').unwrap().0;
    assert_eq!(documented("### doctor's checks\n"), checks.split(',').map(str::trim).collect::<Vec<_>>());
}

#[test]
fn the_guide_for_workers_shows_what_doctor_says_of_its_example() {
    let guide = include_str!("../../../docs/workers.md");
    let manifest = guide.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    assert!(guide.contains(&output(&["doctor", "-f", "-"], manifest)));
}
