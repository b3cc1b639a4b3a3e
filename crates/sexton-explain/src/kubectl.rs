//! kubectl commands that are safe to paste into a shell, whatever characters the names in them have.

use sexton_core::explain::Item;
use sexton_runtime::printable;

#[derive(Default)]
pub(crate) struct Kubectl {
    flags: Vec<String>,
}

impl Kubectl {
    pub(crate) fn new(flags: Vec<String>) -> Self {
        Self { flags }
    }

    /// `namespace` is left out if it is empty.
    pub(crate) fn command(&self, namespace: &str, arguments: &[&str]) -> String {
        let scope = (!namespace.is_empty()).then(|| format!("--namespace={namespace}"));
        let words = arguments.iter().copied().chain(scope.as_deref()).chain(self.flags.iter().map(String::as_str));
        words.fold("kubectl".to_owned(), |line, word| format!("{line} {}", quote(word)))
    }

    /// A command that reads `input` from its standard input.
    pub(crate) fn piped(&self, input: &str, arguments: &[&str]) -> String {
        format!("printf %s {} | {}", quote(input), self.command("", arguments))
    }

    /// A command on one object. It is named as `type/name`, so that kubectl cannot take its name for a flag.
    pub(crate) fn on(&self, verb: &str, item: &Item, rest: &[&str]) -> String {
        let object = format!("{}/{}", item.resource, item.object.name);
        self.command(&item.object.namespace, &[&[verb, &object], rest].concat())
    }
}

fn quote(word: &str) -> String {
    if !word.is_empty()
        && word.chars().all(|character| character.is_ascii_alphanumeric() || "-_./=:,@".contains(character))
    {
        return word.to_owned();
    }
    if printable(word) == word {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    // Single quotes would pass a control character to the terminal.
    let escape =
        |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("\\{byte:03o}") };
    format!("$'{}'", word.bytes().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_word_back_as_it_was() {
        for word in ["plain", "", "a b", "it's", "$(id)`id`;&|*!", "\"\\", "é\u{1b}[2J\n'1", "\u{202e}", "~root"] {
            let quoted = quote(word);
            let echoed =
                std::process::Command::new("bash").arg("-c").arg(format!("printf %s {quoted}")).output().unwrap();
            assert_eq!(String::from_utf8(echoed.stdout).unwrap(), word);
            assert!(!quoted.contains(char::is_control), "{quoted}");
        }
    }
}
