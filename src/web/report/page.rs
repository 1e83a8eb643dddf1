//! The frame and the parts that every page shares.

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// Colours for light and dark, layout, tables and charts.
pub const STYLE: &str = include_str!("page.css");

/// One page that needs no other file and may load none.
pub fn report(title: &str, subtitle: &str, body: Markup) -> String {
    const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) " · tailcast" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                main {
                    header { span.brand { "tailcast" } h1 { (title) } p.note { (subtitle) } }
                    (body)
                    footer { "Written by tailcast " (env!("CARGO_PKG_VERSION")) }
                }
            }
        }
    };
    page.into_string()
}

/// A heading, a sentence on how to read what follows (or nothing), and the content.
pub fn section(title: &str, note: &str, body: Markup) -> Markup {
    html! {
        section {
            h2 { (title) }
            @if !note.is_empty() { p.note { (note) } }
            (body)
        }
    }
}

/// A headline figure. Put several in a `div.tiles`.
pub fn tile(label: &str, value: &str, note: &str) -> Markup {
    html! { div.tile { span { (label) } b { (value) } small { (note) } } }
}

/// A table that scrolls sideways on a narrow screen. The first `text_columns` align left, and the
/// others, which hold numbers, align right.
pub fn table(
    header: &[&str],
    text_columns: usize,
    rows: impl IntoIterator<Item = Vec<Markup>>,
) -> Markup {
    html! {
        div.table {
            table {
                thead {
                    tr {
                        @for (column, name) in header.iter().enumerate() {
                            th.number[column >= text_columns] scope="col" { (name) }
                        }
                    }
                }
                tbody {
                    @for row in rows {
                        tr {
                            @for (column, cell) in row.iter().enumerate() {
                                td.number[column >= text_columns] { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}
