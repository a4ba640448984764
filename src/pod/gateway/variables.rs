//! The variables that send a command's programs to the gateway. Each client reads others.

use crate::pod::sandbox::Variables;
use crate::shared::names::CERTIFICATE_VARIABLES;

const PROXY: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

pub fn for_relay(port: u16, certificate_file: &str) -> Variables {
    let mut variables = Variables::new();
    let mut set = |names: &[&str], value: &str| {
        variables.extend(names.iter().map(|name| (name.to_string(), value.to_owned())));
    };
    set(&PROXY, &format!("http://127.0.0.1:{port}"));
    set(&NO_PROXY, "localhost,127.0.0.1,::1");
    set(&CERTIFICATE_VARIABLES, certificate_file);
    // Node's own `fetch` ignores the proxy without this.
    set(&["NODE_USE_ENV_PROXY"], "1");
    variables
}
