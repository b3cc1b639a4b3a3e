//! Certificates as people make them with `openssl`. kubectl must agree with every row.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::{Value, json};
use sexton_e2e::{Home, credential, exec_user, kubeconfig_of, with_user};
use sexton_testenv::Cluster;

use super::agree;
use crate::SEXTON;

/// `issue NAME ISSUER DAYS EXTENSION...` makes NAME.crt, and NAME.key unless that exists.
const ISSUE: &str = r#"
issue() {
    name=$1 days=$3 signer="-CA $2.crt -CAkey $2.key"
    [ "$1" != "$2" ] || signer="-signkey $1.key"
    shift 3
    [ -e $name.key ] || openssl ecparam -name prime256v1 -genkey -out $name.key
    printf '%s\n' "$@" > extensions
    openssl req -new -key $name.key -subj "/CN=${subject:-$name}/O=system:masters" -out request
    if [ $# -gt 0 ]; then
        openssl x509 -req -in request $signer -set_serial 1 -days $days -extfile extensions -out $name.crt
    else
        # Later releases of openssl make version 1 only when they are asked to.
        openssl req -x509v1 -config /dev/null -in request $signer -out $name.crt ||
            openssl x509 -req -in request $signer -set_serial 1 -days $days -out $name.crt
        openssl x509 -in $name.crt -text | grep -q 'Version: 1'
    fi
}
CA=basicConstraints=critical,CA:TRUE LEAF=basicConstraints=CA:FALSE NAME=subjectAltName=DNS:*.sexton.test
"#;

fn openssl(home: &Home, script: &str) {
    let output = home.command("sh").args(["-efc", &format!("{ISSUE}{script}")]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

const SERVERS: &str = "
    issue ca ca 1 $CA
    issue own own 1 $CA $NAME
    issue own-leaf own-leaf 1 $LEAF $NAME
    issue own-expired own-expired -1 $CA $NAME
    issue own-misnamed own-misnamed 1 $CA subjectAltName=DNS:other.test
    issue own-for-clients own-for-clients 1 $CA $NAME extendedKeyUsage=clientAuth
    issue own-critical own-critical 1 $CA $NAME 1.2.3.4=critical,ASN1:NULL
    cp own.key own-again.key; (subject=own; issue own-again own-again 2 $CA $NAME)
    (subject=own; issue own-forged own-forged 1 $CA $NAME,DNS:other.test)
    openssl genrsa -out own-rsa.key 2048; issue own-rsa own-rsa 1 $CA $NAME
    issue leaf ca 1 $LEAF $NAME extendedKeyUsage=serverAuth
    issue sibling ca 1 $LEAF $NAME
    issue expired ca -1 $LEAF $NAME
    issue marked ca 1 $CA $NAME
    issue any-usage ca 1 $NAME extendedKeyUsage=anyExtendedKeyUsage
    issue for-clients ca 1 $NAME extendedKeyUsage=clientAuth
    (subject=version-1.sexton.test; issue version-1 ca 1)
    issue by-leaf leaf 1 $NAME
    issue old-ca old-ca 1; issue by-old-ca old-ca 1 $NAME
    cp ca.key expired-ca.key; (subject=ca; issue expired-ca expired-ca -1 $CA)
    cp ca.key mute-ca.key; (subject=ca; issue mute-ca mute-ca 1 $CA keyUsage=digitalSignature)
    cp ca.key clients-ca.key; (subject=ca; issue clients-ca clients-ca 1 $CA extendedKeyUsage=clientAuth)
    cp ca.key short-ca.key; (subject=ca; issue short-ca short-ca 1 $CA,pathlen:0)
    cp ca.key narrow-ca.key; (subject=ca; issue narrow-ca narrow-ca 1 $CA 'nameConstraints=permitted;DNS:other.test')
    issue middle ca 1 $CA; issue deep middle 1 $NAME; cat middle.crt >> deep.crt
    issue clients-middle ca 1 $CA extendedKeyUsage=clientAuth
    issue by-clients-middle clients-middle 1 $NAME; cat clients-middle.crt >> by-clients-middle.crt
    printf 'Notes\n-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----\n' > junk.crt
";

#[tokio::test]
async fn a_server_is_trusted_exactly_when_kubectl_trusts_it() {
    // The server's certificate, those given as the authority, and why it is refused.
    let table = [
        ("own", "own", None),
        ("own-rsa", "ca own-rsa", None),
        ("own-leaf", "own-leaf", None),
        ("own-expired", "own-expired", Some("expired")),
        ("own-misnamed", "own-misnamed", Some("not valid for name")),
        ("own-for-clients", "own-for-clients", Some("InvalidPurpose")),
        ("own-critical", "own-critical", Some("CriticalExtension")),
        ("own-again", "own", Some("UnknownIssuer")),
        ("own-forged", "own", Some("certificate")),
        ("own", "ca", Some("UnknownIssuer")),
        ("leaf", "leaf", None),
        ("leaf", "junk expired-ca ca", None),
        ("sibling", "leaf", Some("UnknownIssuer")),
        ("expired", "expired ca", Some("expired")),
        ("marked", "ca", None),
        ("marked", "narrow-ca", Some("certificate")),
        ("marked", "expired-ca", Some("expired")),
        ("any-usage", "ca", None),
        ("for-clients", "ca", Some("InvalidPurpose")),
        ("version-1", "version-1", Some("certificate")),
        ("by-leaf", "leaf", Some("EndEntityUsedAsCa")),
        ("by-old-ca", "old-ca", None),
        ("leaf", "expired-ca", Some("expired")),
        ("leaf", "mute-ca", Some("EndEntityUsedAsCa")),
        ("leaf", "clients-ca", Some("InvalidPurpose")),
        ("leaf", "narrow-ca", Some("NameConstraint")),
        ("leaf", "short-ca", None),
        ("deep", "short-ca", Some("certificate")),
        ("deep", "ca", None),
        ("deep", "middle", None),
        ("by-clients-middle", "ca", Some("InvalidPurpose")),
    ];
    let home = Home::new(SEXTON);
    openssl(&home, SERVERS);
    let flags = table
        .iter()
        .map(|(name, ..)| format!("--tls-sni-cert-key={0}.crt,{0}.key:{name}.sexton.test", home.path(name).display()));
    let builder = flags.fold(Cluster::builder(), |builder, flag| builder.api_server_flag(flag));
    let cluster = builder.without_controllers().start().await.unwrap();
    let reaching = |name: &str, mut fields: Value| {
        let mut config = kubeconfig_of(&cluster);
        fields["server"] = config["clusters"][0]["cluster"]["server"].take();
        fields["tls-server-name"] = json!(format!("{name}.sexton.test"));
        config["clusters"][0]["cluster"] = fields;
        config.to_string()
    };
    for (name, authorities, refusal) in table {
        let bundle = authorities.split(' ').flat_map(|each| std::fs::read(home.path(&format!("{each}.crt"))).unwrap());
        home.write(authorities, bundle.collect::<Vec<_>>());
        agree(&cluster, &home, &reaching(name, json!({"certificate-authority": authorities})), &[], refusal).await;
    }

    let unchecked = reaching("version-1", json!({"insecure-skip-tls-verify": true}));
    agree(&cluster, &home, &unchecked, &[], None).await;
    let undecided = reaching("own", json!({"insecure-skip-tls-verify": true, "certificate-authority": "ca.crt"}));
    agree(&cluster, &home, &undecided, &[], Some("remove one")).await;

    let by_system = reaching("own", json!({}));
    home.write("trusted/own.crt", std::fs::read(home.path("own.crt")).unwrap());
    agree(&cluster, &home, &by_system, &[], Some("UnknownIssuer")).await;
    agree(&cluster, &home, &by_system, &[("SSL_CERT_FILE", "own.crt"), ("SSL_CERT_DIR", "")], None).await;
    agree(&cluster, &home, &by_system, &[("SSL_CERT_FILE", ""), ("SSL_CERT_DIR", "missing:trusted")], None).await;
}

/// Anyone can show a certificate, since it is public.
#[tokio::test]
async fn a_server_must_hold_the_key_of_a_certificate_that_is_given_as_its_authority() {
    let home = Home::new(SEXTON);
    openssl(&home, "issue own own 1 $CA subjectAltName=IP:127.0.0.1; issue other other 1 $CA");
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(home.path("other.key")).unwrap());
    let stolen = CertifiedKey::new(vec![CertificateDer::from_pem_file(home.path("own.crt")).unwrap()], key.unwrap());
    let stolen = Arc::new(SingleCertAndKey::from(stolen));
    for version in rustls::ALL_VERSIONS {
        let tls = rustls::ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]);
        let tls = tls.unwrap().with_no_client_auth().with_cert_resolver(stolen.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("https://{}", listener.local_addr().unwrap());
        let config = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": server, "certificate-authority": "own.crt"}}],
        });
        let mut sexton = home.run(&config, &[]);
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let impostor = async {
            loop {
                assert!(acceptor.accept(listener.accept().await.unwrap().0).await.is_err());
            }
        };
        tokio::select! {
            _ = sexton.logged("BadSignature") => {}
            () = impostor => {}
        }
    }
}

#[tokio::test]
async fn a_client_certificate_may_be_of_version_1_with_any_kind_of_key() {
    let home = Home::new(SEXTON);
    openssl(
        &home,
        "issue ca ca 1 $CA
        openssl genrsa -traditional -out pkcs1.key 2048
        openssl pkey -in pkcs1.key -out pkcs8-rsa.key
        openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-384 -out pkcs8-ec.key
        openssl ecparam -name secp521r1 -genkey -noout -out p521.key
        openssl genpkey -algorithm ed25519 -out ed25519.key
        sed 's/RSA PRIVATE/PRIVATE/' pkcs1.key > mislabelled.key
        for name in pkcs1 pkcs8-rsa pkcs8-ec sec1 p521 ed25519 mislabelled; do issue $name ca 1; done
        openssl x509 -in sec1.crt -text | cat - ca.crt sec1.key | sed 's/$/\\r/' > both",
    );
    // The cluster's own users must still be known while it starts.
    let cluster = Cluster::builder().without_controllers().start().await.unwrap();
    let trusted = [home.path("ca.crt"), cluster.folder().join("ca.crt")].map(|path| std::fs::read(path).unwrap());
    std::fs::write(cluster.folder().join("ca.crt"), trusted.concat()).unwrap();
    cluster.api_server().restart().await.unwrap();
    let check = async |user: Value, refusal| {
        agree(&cluster, &home, &with_user(kubeconfig_of(&cluster), user).to_string(), &[], refusal).await
    };
    for name in ["pkcs1", "pkcs8-rsa", "pkcs8-ec", "sec1", "p521", "ed25519", "mislabelled"] {
        let paths = ["crt", "key"].map(|ending| format!("{name}.{ending}"));
        let texts = paths.each_ref().map(|path| std::fs::read_to_string(home.path(path)).unwrap());
        let data = texts.each_ref().map(|text| BASE64_STANDARD.encode(text));
        let status = json!({"token": "", "clientCertificateData": texts[0], "clientKeyData": texts[1]});
        home.write("credential", credential(status));
        check(json!({"client-certificate": paths[0], "client-key": paths[1]}), None).await;
        check(json!({"client-certificate-data": data[0], "client-key-data": data[1]}), None).await;
        check(exec_user("cat credential"), None).await;
    }
    check(json!({"client-certificate": "both", "client-key": "both"}), None).await;
    check(json!({"client-certificate": "sec1.crt", "client-key": "ca.key"}), Some("does not belong")).await;
    check(json!({"client-certificate": "sec1.crt"}), Some("has no key")).await;
}
