//! Compares output with a file in `snapshots/`, leaving out what differs from run to run.

/// Regular expressions, and what replaces their matches.
const FILTERS: &[(&str, &str)] = &[
    (r#"("(?:seconds|micros|age_seconds|expires_in_seconds)": ?)[\d.e-]+"#, "$1[NUMBER]"),
    (r#"("applied": )"\d{4}-[^"]+""#, "$1[TIME]"),
    // A step says how long it took only if that was a second or more.
    (r" \(\d+s\)", ""),
    // The image's tag follows the source code.
    (r#"(brain image |"name": "|brain-and-hands:)[0-9a-f]{16}\b"#, "$1[TAG]"),
    (r"\b(brain|hands-pool)-[0-9a-f]{8}-", "$1-[HASH]-"),
];

pub fn assert_snapshot(name: &str, text: impl ToString) {
    assert_filtered_snapshot(name, text, &[]);
}

/// Like `assert_snapshot`, with filters that only this snapshot needs.
pub fn assert_filtered_snapshot(name: &str, text: impl ToString, more_filters: &[(&str, &str)]) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../snapshots");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (pattern, replacement) in FILTERS.iter().chain(more_filters) {
        settings.add_filter(pattern, *replacement);
    }
    settings.bind(|| insta::assert_snapshot!(name, text.to_string()));
}
