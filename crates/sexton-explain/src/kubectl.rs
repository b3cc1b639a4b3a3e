//! kubectl commands that are safe to paste into a shell, whatever characters the names in them have.

use serde_json::{Value, json};
use sexton_core::Uid;
use sexton_core::explain::Item;
use sexton_core::internal::{PROTECT_LABEL, escape};
use sexton_runtime::printable;

use crate::kinds::is_built_in;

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

    /// A command on one object. It is named as `type/name`, so that kubectl cannot take its name for a flag.
    pub(crate) fn on(&self, verb: &str, item: &Item, rest: &[&str]) -> String {
        let object = format!("{}/{}", item.resource, item.object.name);
        self.command(&item.object.namespace, &[&[verb, &object], rest].concat())
    }

    /// Does not wait, so that a later command can still remove what holds the object.
    pub(crate) fn delete(&self, item: &Item, rest: &[&str]) -> String {
        self.on("delete", item, &[rest, &["--wait=false", "--ignore-not-found"]].concat())
    }

    pub(crate) fn annotate(&self, item: &Item, key: &str, uid: &Uid) -> String {
        self.on("annotate", item, &[&format!("{key}={uid}"), "--overwrite"])
    }

    pub(crate) fn unprotect(&self, item: &Item) -> String {
        self.on("label", item, &[&format!("{PROTECT_LABEL}-")])
    }

    pub(crate) fn create_namespace(&self, name: &str) -> String {
        // No namespace's name starts with a dash, but a dump can claim so, and kubectl must not take it for a flag.
        let name = if name.starts_with('-') { &format!("./{name}") } else { name };
        self.command("", &["create", "namespace", name])
    }

    /// `r#type` is `json`, `merge` or `strategic`.
    pub(crate) fn patch(&self, item: &Item, r#type: &str, patch: &Value) -> String {
        self.on("patch", item, &[&format!("--type={type}"), "-p", &patch.to_string()])
    }

    /// Removes this one finalizer from this one object, and not from a namesake. If it has others, the command does not
    /// depend on their order, because an earlier command or a controller may have removed some.
    pub(crate) fn remove_finalizer(&self, item: &Item, finalizer: &str) -> String {
        let (uid, list) = (&item.object.uid, "/metadata/finalizers");
        if item.object.finalizers.len() == 1 {
            return self.patch(item, "json", &removal(item, list, "0", finalizer));
        }
        if is_built_in(&item.resource.group) {
            let metadata = json!({ "uid": uid, "$deleteFromPrimitiveList/finalizers": [finalizer] });
            return self.patch(item, "strategic", &json!({ "metadata": metadata }));
        }
        let patch = self.print_removal(item, list, finalizer);
        format!("{patch} | {}", self.on("patch", item, &["--type=json", "--patch-file=/dev/stdin"]))
    }

    /// Removes one finalizer from a namespace's spec, which only the `finalize` subresource can change.
    pub(crate) fn finalize(&self, namespace: &Item, finalizer: &str) -> String {
        let patch = self.print_removal(namespace, "/spec/finalizers", finalizer);
        let edit =
            self.on("patch", namespace, &["--type=json", "--patch-file=/dev/stdin", "--dry-run=client", "-ojson"]);
        let path = format!("/api/v1/namespaces/{}/finalize", escape(&namespace.object.name));
        format!("{patch} | {edit} | {}", self.command("", &["replace", "--raw", &path, "-f", "-"]))
    }

    /// Prints the JSON patch that removes a finalizer from wherever it is in the list by then.
    fn print_removal(&self, item: &Item, list: &str, finalizer: &str) -> String {
        // A dump's finalizers and uids were validated by nobody, and must not become part of the template.
        let patch = removal(item, list, "\0", finalizer).to_string().replace("{{", r"\u007b\u007b");
        let (field, patch) = (list.replace('/', "."), patch.replace(r"/\u0000", "/{{$i}}"));
        let template =
            format!("{{{{range $i,$f:={field}}}}}{{{{if eq $f {}}}}}{patch}{{{{end}}}}{{{{end}}}}", json!(finalizer));
        self.on("get", item, &[&format!("-ogo-template={template}")])
    }
}

/// The API server takes up to a second to act on a change to a webhook, a policy or a CRD.
pub(crate) fn settled(command: String) -> String {
    format!("{command} && sleep 2")
}

fn removal(item: &Item, list: &str, position: &str, finalizer: &str) -> Value {
    let path = format!("{list}/{position}");
    json!([
        { "op": "test", "path": "/metadata/uid", "value": item.object.uid },
        { "op": "test", "path": path, "value": finalizer },
        { "op": "remove", "path": path },
    ])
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
