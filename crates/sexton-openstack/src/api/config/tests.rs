use super::*;

const CLEAN: &str = "\
clouds:
  mine:
    auth:
      auth_url: http://127.0.0.1:1/v3
      username: me
      password: 0123
      project_name: work
      user_domain_name: Default
    region_name: one
    identity_api_version: 3
";

fn load(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Config> {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join(".config/openstack");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("clouds.yaml"), file).unwrap();
    std::fs::write(folder.join("secure.yaml"), "clouds: {split: {auth: {password: hidden}}}").unwrap();
    let variables = [variables, &[("HOME", home.path().to_str().unwrap())]].concat();
    Config::load(None, &|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
}

#[test]
fn a_file_as_people_save_it_gives_the_same_login() {
    let expected = load(CLEAN, &[]).unwrap();
    let user = json!({"name": "me", "password": "0123", "domain": {"name": "Default"}});
    assert_eq!(expected.login().unwrap()["auth"]["identity"]["password"]["user"], user);
    let merged = CLEAN
        .replace("  mine:", "  base: &base\n    region_name: one\n  mine:\n    <<: *base")
        .replace("Default\n    region_name: one", "Default");
    let files = [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}# A comment\n---\n{CLEAN}...\n").into_bytes(),
        format!("---\n{CLEAN}---\n").into_bytes(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("cache: {{expiration_time: 1}}\n{CLEAN}    regions: [one, {{name: two}}]\n  empty:\n").into_bytes(),
        CLEAN.replace("project_name", "tenant_name").into_bytes(),
        merged.into_bytes(),
    ];
    for (row, file) in files.into_iter().enumerate() {
        assert!(load(file, &[("OS_CLOUD", "mine")]).unwrap() == expected, "row {row}");
    }
}

#[test]
fn a_secret_may_come_from_elsewhere_and_a_project_may_not() {
    let bare = CLEAN.replace("      password: 0123\n", "");
    let config = load(&bare, &[("OS_CLOUD", "mine"), ("OS_PASSWORD", "typed"), ("OS_PROJECT_ID", "other")]).unwrap();
    assert_eq!((config.get("password"), config.get("project_id")), (Some("typed"), None));
    assert_eq!(load(bare.replace("mine", "split"), &[]).unwrap().get("password"), Some("hidden"));
    let without_url = String::from_iter(CLEAN.split_inclusive('\n').filter(|line| !line.contains("auth_url")));
    let config = load(without_url, &[("OS_CLOUD", "mine"), ("OS_AUTH_URL", "url")]).unwrap();
    assert_eq!(config.get("auth_url"), Some("url"));
    let variables = [
        ("OS_AUTH_URL", "url"),
        ("OS_APPLICATION_CREDENTIAL_ID", "id"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "secret"),
    ];
    let login = load(CLEAN, &variables).unwrap().login().unwrap();
    assert_eq!(login["auth"]["identity"]["application_credential"], json!({"id": "id", "secret": "secret"}));
}

#[test]
fn bad_or_ambiguous_input_is_named_and_never_quoted() {
    let mine = ("OS_CLOUD", "mine");
    let table: [(_, &[_], _); 10] = [
        (format!("{CLEAN}  second: {{}}\n"), &[], r#"["mine", "second"]"#),
        (CLEAN.into(), &[("OS_CLOUD", "typo")], "has no cloud \"typo\""),
        (CLEAN.into(), &[mine, ("OS_AUTH_URL", "http://127.0.0.1:2")], "OS_AUTH_URL differs"),
        (CLEAN.into(), &[mine, ("OS_REGION_NAME", "two")], "OS_REGION_NAME differs"),
        (CLEAN.into(), &[("OS_CLIENT_CONFIG_FILE", "/missing")], "cannot read /missing"),
        (CLEAN.replace("0123", "[0123"), &[], "not valid at line"),
        (format!("{CLEAN}---\n{CLEAN}"), &[], "twice"),
        (format!("{CLEAN}#{}", " ".repeat(1 << 20)), &[], "larger than 1 MiB"),
        (CLEAN.replace("username", "login"), &[], "lack username"),
        (format!("{CLEAN}    auth_type: v3oidcpassword\n"), &[], "v3oidcpassword"),
    ];
    for (file, variables, words) in table {
        let error = format!("{:#}", load(file, variables).and_then(|config| config.login()).unwrap_err());
        assert!(error.contains(words) && !error.contains("0123"), "{words}: {error}");
    }
}
