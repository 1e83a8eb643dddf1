//! The flags of every command that reads logs.

use super::values;
use crate::pipeline::CounterSettings;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct LogArgs {
    /// common, combined, ingress-nginx, json, mysql-slow, mysql-general, or the string from nginx's
    /// log_format or Apache's LogFormat [default: recognised]
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<String>,

    /// Count matching requests under this route, such as '/users/{name}' or 'GET /docs/**' (repeatable)
    #[arg(long = "route", value_name = "PATTERN")]
    pub routes: Vec<String>,

    /// Leave out a route, such as /healthz, or statements that start so, such as 'select 1' (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,

    /// The width of a window, in seconds or as in 5m [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| values::whole_seconds(text, 86_400))]
    pub window: Option<u32>,

    /// The log holds one request in this many, as with MariaDB's log_slow_rate_limit [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub sampled_one_in: Option<u32>,
}

impl LogArgs {
    pub fn settings(&self) -> CounterSettings {
        let defaults = CounterSettings::default();
        CounterSettings {
            format: self.format.clone(),
            window_seconds: self.window.unwrap_or(defaults.window_seconds),
            routes: self.routes.clone(),
            exclude: self.exclude.clone(),
            sampled_one_in: self.sampled_one_in.unwrap_or(defaults.sampled_one_in),
            ..defaults
        }
    }
}
