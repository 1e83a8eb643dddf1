//! Apache's `LogFormat`, translated to nginx's variables.
//!
//! nginx has no names for a request's start or for latency in small units, so `$request_start`,
//! `$request_time_ms` and `$request_time_us` are ours.

use anyhow::{Context, Result, bail};

pub fn translate(format: &str) -> Result<String> {
    let mut text = String::new();
    let mut rest = format;
    while let Some((literal, directive)) = rest.split_once('%') {
        text += literal;
        // Modifiers choose among redirects or statuses, and leave the field's shape alone.
        let directive =
            directive.trim_start_matches(|c: char| "<>!,".contains(c) || c.is_numeric());
        let (argument, directive) = match directive.strip_prefix('{') {
            Some(inner) => inner.split_once('}').context("a `{` is not closed")?,
            None => ("", directive),
        };
        let mut letters = directive.chars();
        let letter = letters.next().context("it ends in `%`")?;
        rest = letters.as_str();
        // A fraction of the second is read with the time before it.
        if letter == 't' && argument.ends_with("_frac") {
            text.truncate(text.trim_end_matches('.').len());
            continue;
        }
        text += &variable(letter, argument)?;
    }
    Ok(text + rest)
}

fn variable(letter: char, argument: &str) -> Result<String> {
    let name = match (letter, argument) {
        ('%', _) => return Ok("%".into()),
        ('t', "" | "begin") => return Ok("[$request_start]".into()),
        ('t', "end") => return Ok("[$time_local]".into()),
        ('t', "%z") => "zone",
        ('t', _) if argument.starts_with("end:") => "time_local",
        ('t', _) => "request_start",
        ('a' | 'h', _) => "remote_addr",
        ('u', _) => "remote_user",
        ('r', _) => "request",
        ('m', _) => "request_method",
        ('U', _) => "uri",
        ('q', _) => "args",
        ('s', _) => "status",
        ('b' | 'B', _) => "body_bytes_sent",
        ('O', _) => "bytes_sent",
        ('D', _) | ('T', "us") => "request_time_us",
        ('T', "ms") => "request_time_ms",
        ('T', _) => "request_time",
        ('v' | 'V', _) => "host",
        ('i', _) => {
            let name = argument.to_ascii_lowercase();
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            return Ok(format!("${{http_{name}}}"));
        }
        _ if letter.is_ascii_alphabetic() => "_",
        _ => bail!("`%{letter}` is no directive"),
    };
    Ok(format!("${{{name}}}"))
}
