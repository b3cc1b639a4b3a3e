//! Patterns in which `*` stands for any text.

pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(prefix).and_then(|text| text.strip_suffix(suffix));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stands_for_any_text() {
        let table = [
            ("a", "a", true),
            ("a", "ab", false),
            ("a*", "a", true),
            ("*b*", "abc", true),
            ("a*b*c", "a-c-b-c", true),
            ("a*a", "a", false),
            ("a*b*c*d", "a-c-b-d", false),
        ];
        for (pattern, text, expected) in table {
            assert_eq!(super::matches(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
