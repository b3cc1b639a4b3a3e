//! Which proxy leads to a server, by Go's rules. kube refuses a `NO_PROXY` with one entry that it cannot read.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// The cluster's `proxy_url` always wins. `HTTPS_PROXY` is not for plain HTTP, loopback or what `NO_PROXY` lists.
/// An error does not quote the proxy, whose URL can hold a password.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, String> {
    if let Some(url) = proxy_url {
        return url.parse().map(Some).map_err(|error| format!("proxy-url is no URL: {error}"));
    }
    let variable =
        |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|value| !value.is_empty());
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let (address, port) = (address(&host), server.port_u16().unwrap_or(443));
    let exemptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if server.scheme_str() != Some("https")
        || host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || exemptions.split(',').any(|entry| exempts(entry.trim(), &host, port))
    {
        return Ok(None);
    }
    match variable("HTTPS_PROXY").as_deref().map(str::trim) {
        Some(url) if url.contains("://") => {
            url.parse().map(Some).map_err(|error| format!("HTTPS_PROXY is no URL: {error}"))
        }
        // Go ignores what is neither a URL nor a host.
        Some(host) => Ok(format!("http://{host}").parse().ok()),
        None => Ok(None),
    }
}

/// Whether one entry of `NO_PROXY` covers a server. One that makes no sense covers none.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    let (name, only_port) = entry.rsplit_once(':').filter(|_| address(entry).is_none()).unwrap_or((entry, ""));
    let name = name.trim_matches(['[', ']']);
    let covers_host = match (address(name), address(host)) {
        (None, None) if name.starts_with('.') || name.starts_with("*.") => host.ends_with(name.trim_start_matches('*')),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        (listed, server) => listed == server,
    };
    entry == "*" || covers_host && (only_port.is_empty() || only_port == port.to_string())
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let environment = |name: &str| variables.iter().find(|each| each.0 == name).map(|each| each.1.to_owned());
        Ok(choose(&server.parse().unwrap(), None, environment)?.map(|proxy| proxy.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let table = [
            ("api.corp.test", "corp.test", true),
            ("api.corp.test", ".corp.test", true),
            ("api.corp.test", "*.corp.test", true),
            ("API.corp.test", " , <local>,a b,10.*,::/x, api.CORP.test ,", true),
            ("api.corp.test", "other,*", true),
            ("api.corp.test", "corp.test:443", true),
            ("api.corp.test:6443", "corp.test:443", false),
            ("corp.test", ".corp.test", false),
            ("mycorp.test", "corp.test", false),
            ("api.corp.test", ",:443,https://api.corp.test", false),
            ("192.0.2.7:6443", "192.0.2.1/24", true),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("192.0.2.7", "192.0.2.8,192.0.3.0/24,192.0.2.*,2.7", false),
            ("[2001:db8::7]", "2001:db8:0::7", true),
            ("[2001:db8::7]:6443", "[2001:db8::7]:6443", true),
            ("[2001:db8::7]", "2001:db8::/32", true),
            ("localhost", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
        ];
        for (host, list, is_direct) in table {
            let proxy = chosen(&format!("https://{host}"), &[("HTTPS_PROXY", "proxy"), ("no_proxy", list)]);
            assert_eq!(proxy.unwrap().is_none(), is_direct, "{host} in {list}");
        }
    }

    #[test]
    fn the_first_variable_that_is_not_empty_counts() {
        let table: [(&[_], _); 6] = [
            (&[("HTTPS_PROXY", "upper:1"), ("https_proxy", "lower")], Some("http://upper:1/")),
            (&[("HTTPS_PROXY", ""), ("https_proxy", "socks5://lower")], Some("socks5://lower/")),
            (&[("HTTPS_PROXY", "upper"), ("NO_PROXY", ""), ("no_proxy", "*")], None),
            (&[("HTTP_PROXY", "plain"), ("ALL_PROXY", "all")], None),
            (&[("HTTPS_PROXY", "not a proxy")], None),
            (&[("HTTPS_PROXY", " ")], None),
        ];
        for (variables, proxy) in table {
            assert_eq!(chosen("https://api.test", variables).unwrap().as_deref(), proxy, "{variables:?}");
        }
    }

    #[test]
    fn a_broken_url_matters_only_where_it_is_needed_and_is_not_quoted() {
        let broken = [("HTTPS_PROXY", "http://me:hunter2 @proxy")];
        assert_eq!(chosen("https://localhost", &broken), Ok(None));
        assert!(!chosen("https://api.test", &broken).unwrap_err().contains("hunter2"));
    }
}
