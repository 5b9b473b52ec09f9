//! Files of patterns, in which one line stands for many cases. `forms.txt` says how.

use std::collections::HashSet;

fn expand(pattern: &str, forms: &mut Vec<String>) {
    let definition = pattern
        .match_indices('<')
        .map(|(at, _)| at)
        .find(|&at| pattern.as_bytes().get(at + 2) == Some(&b':'));
    if let Some(start) = definition {
        let end = start + pattern[start..].find('>').unwrap();
        for choice in pattern[start + 3..end].split('/') {
            let chosen = [&pattern[..start], choice, &pattern[end + 1..]].concat();
            expand(
                &chosen.replace(&format!("{}>", &pattern[start..start + 2]), choice),
                forms,
            );
        }
    } else if let Some((before, rest)) = pattern.split_once('(') {
        let (choices, after) = rest.split_once(')').unwrap();
        choices
            .split('/')
            .for_each(|choice| expand(&[before, choice, after].concat(), forms));
    } else {
        forms.push(pattern.trim().into());
    }
}

/// All that the lines of a file stand for, each once.
pub(super) fn expanded(patterns: &str) -> Vec<String> {
    let (mut forms, mut seen) = (Vec::new(), HashSet::new());
    (patterns.lines())
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .for_each(|pattern| expand(pattern, &mut forms));
    forms.retain(|form| seen.insert(form.clone()));
    forms
}

/// A case that is described by words such as `sizes=8,4` and `nan`.
#[derive(Clone, Copy)]
pub(super) struct Options<'a>(pub &'a str);

impl<'a> Options<'a> {
    pub(super) fn has(self, word: &str) -> bool {
        self.0.split(' ').any(|other| other == word)
    }

    pub(super) fn text(self, name: &str) -> Option<&'a str> {
        (self.0.split(' ')).find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn list(self, name: &str) -> Vec<i64> {
        let numbers = self.text(name).into_iter().flat_map(|list| list.split(','));
        numbers.map(|number| number.parse().unwrap()).collect()
    }

    pub(super) fn nth(self, name: &str, index: usize, default: i64) -> i64 {
        self.list(name).get(index).copied().unwrap_or(default)
    }

    pub(super) fn number(self, name: &str, default: i64) -> i64 {
        self.nth(name, 0, default)
    }
}
