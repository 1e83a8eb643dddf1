//! The flags of every command that reads logs.

use super::values;
use crate::pipeline::PipelineSettings;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct LogArgs {
    /// common, combined, ingress-nginx, json, mysql-slow, mysql-general, or the string from nginx's
    /// log_format or Apache's LogFormat [default: recognised]
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<String>,

    /// Count matching requests under this route, such as '/users/{name}' or 'GET /docs/**' (repeatable)
    #[arg(long = "route", value_name = "PATTERN")]
    pub routes: Vec<String>,

    /// Show this name as text, in place of a label such as {#3fa} (repeatable)
    #[arg(long, value_name = "NAME")]
    pub reveal: Vec<String>,

    /// Leave out a route, such as /healthz, or statements that start so, such as 'select 1' (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,

    /// The width of a window, in seconds or as in 5m [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| values::whole_seconds(text, 86_400))]
    pub window: Option<u32>,

    /// The log holds one request in this many, as with MariaDB's log_slow_rate_limit [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub sampled_one_in: Option<u32>,

    /// A sampled log holds every request that takes this long, as with Percona's
    /// slow_query_log_always_write_time [default: for Percona, 1 or 10, by the log]
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    pub always_logged: Option<f64>,
}

impl LogArgs {
    /// The defaults, with these flags over them.
    pub fn settings(&self) -> PipelineSettings {
        let mut settings = PipelineSettings::default();
        self.apply_to(&mut settings);
        settings
    }

    /// Lays the flags that were given over the settings of a config.
    pub fn apply_to(&self, settings: &mut PipelineSettings) {
        // Taken apart, so that a new flag cannot be accepted and then ignored.
        let Self {
            format,
            routes,
            reveal,
            exclude,
            window,
            sampled_one_in,
            always_logged,
        } = self.clone();
        settings.format = format.or(settings.format.take());
        settings.routes.extend(routes);
        settings.reveal.extend(reveal);
        settings.exclude.extend(exclude);
        settings.window_seconds = window.unwrap_or(settings.window_seconds);
        settings.sampled_one_in = sampled_one_in.unwrap_or(settings.sampled_one_in);
        settings.always_logged_seconds = always_logged.or(settings.always_logged_seconds);
    }
}
