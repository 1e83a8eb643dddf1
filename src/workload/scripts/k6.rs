//! A k6 script that sends requests at set times.

use std::fmt::Write;

/// The script, around the line that the requests replace.
const SCRIPT: &str = include_str!("k6.js");
const REQUESTS_MARK: &str = "  // requests\n";

const READS: [&str; 2] = ["GET", "HEAD"];
const WRITES: [&str; 5] = ["POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// What comes before the requests, and what comes after them.
pub fn frame() -> (&'static str, &'static str) {
    SCRIPT
        .split_once(REQUESTS_MARK)
        .expect("the script has its mark")
}

/// A request as the script sends it.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    method: &'static str,
    /// Starts with a slash, so that no request can leave the host that the user names.
    path: String,
}

impl Call {
    /// `None` for what cannot be sent again, and for a write unless `writes` allows it.
    pub fn new(method: &[u8], target: &[u8], writes: bool) -> Option<Self> {
        let mut allowed = READS.iter().chain(WRITES.iter().filter(|_| writes));
        let method = allowed.find(|allowed| allowed.as_bytes() == method)?;
        let unescaped = without_json_escapes(target);
        let target = unescaped.as_ref().map_or(target, String::as_bytes);
        Some(Self {
            method,
            path: percent_encoded(path_of(target)?),
        })
    }

    pub fn path_length(&self) -> usize {
        self.path.len()
    }

    /// Appends the script's line for this request. JSON strings are JavaScript strings that
    /// nothing can break out of.
    pub fn write(&self, milliseconds: u64, template: &str, out: &mut Vec<u8>) {
        out.extend(b"  ");
        let row = (milliseconds, self.method, &self.path, template);
        serde_json::to_writer(&mut *out, &row).expect("writing to memory cannot fail");
        out.extend(b",\n");
    }
}

/// `None` if the target has no escapes, or has some that JSON lacks, such as nginx's `\x22`.
fn without_json_escapes(target: &[u8]) -> Option<String> {
    memchr::memchr(b'\\', target)?;
    let quote: &[u8] = b"\"";
    let text: String = serde_json::from_slice(&[quote, target, quote].concat()).ok()?;
    Some(text.replace('\\', "%5C"))
}

/// Drops the scheme and host of a proxy's absolute URL.
fn path_of(target: &[u8]) -> Option<&[u8]> {
    if target.starts_with(b"/") {
        return Some(target);
    }
    let rest = target
        .strip_prefix(b"http://")
        .or(target.strip_prefix(b"https://"))?;
    Some(memchr::memchr(b'/', rest).map_or(b"/", |slash| &rest[slash..]))
}

/// Undoes the log's escapes, and encodes each byte that a URL cannot hold.
fn percent_encoded(mut path: &[u8]) -> String {
    let is_hex = |digits: [&u8; 2]| digits.into_iter().all(u8::is_ascii_hexdigit);
    let mut url = String::with_capacity(path.len());
    loop {
        path = match path {
            [] => return url,
            [b'%', high, low, rest @ ..] | [b'\\', b'x', high, low, rest @ ..]
                if is_hex([high, low]) =>
            {
                url.extend(['%', char::from(*high), char::from(*low)]);
                rest
            }
            [b'\\', byte @ (b'"' | b'\\'), rest @ ..] | [byte, rest @ ..] => {
                if byte.is_ascii_graphic() && !br##""#%<>\"##.contains(byte) {
                    url.push(char::from(*byte));
                } else {
                    write!(url, "%{byte:02X}").expect("writing to memory cannot fail");
                }
                rest
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(target: &[u8]) -> Option<String> {
        Call::new(b"GET", target, false).map(|call| call.path)
    }

    #[test]
    fn only_reads_pass_unless_writes_are_asked_for() {
        assert!(Call::new(b"HEAD", b"/", false).is_some());
        assert!(Call::new(b"POST", b"/", false).is_none());
        assert!(Call::new(b"POST", b"/", true).is_some());
        assert!(Call::new(b"CONNECT", b"/", true).is_none());
    }

    #[test]
    fn a_path_cannot_name_another_host() {
        assert_eq!(path(b"http://other.example/a?b=c").unwrap(), "/a?b=c");
        assert_eq!(path(b"https://other.example").unwrap(), "/");
        for target in [
            &b"@other.example/"[..],
            b".other.example",
            b":81/",
            b"*",
            b"",
        ] {
            assert_eq!(path(target), None);
        }
    }

    #[test]
    fn the_logs_escapes_become_a_urls() {
        assert_eq!(path(br#"/a\x22b\"c%20d"#).unwrap(), "/a%22b%22c%20d");
        assert_eq!(
            path(b"/caf\xc3\xa9 100%#\n").unwrap(),
            "/caf%C3%A9%20100%25%23%0A"
        );
    }

    #[test]
    fn a_json_logs_escapes_become_a_urls() {
        assert_eq!(path(br"\/a\/b?c=1\u0026d").unwrap(), "/a/b?c=1&d");
        assert_eq!(path(br"/caf\u00e9\\x41").unwrap(), "/caf%C3%A9%5Cx41");
    }

    proptest::proptest! {
        #[test]
        fn any_request_is_one_line_of_json(target: Vec<u8>, template: String) {
            let call = Call::new(b"GET", &[b"/", &target[..]].concat(), false).unwrap();
            let mut line = Vec::new();
            call.write(7, &template, &mut line);
            let row = line.strip_suffix(b",\n").unwrap();
            assert!(!row.contains(&b'\n') && call.path.bytes().all(|byte| byte.is_ascii_graphic()));
            let read: (u64, String, String, String) = serde_json::from_slice(row).unwrap();
            assert_eq!(read, (7, "GET".to_owned(), call.path, template));
        }
    }
}
