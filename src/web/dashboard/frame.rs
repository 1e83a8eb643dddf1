//! What surrounds every page.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

const SECTIONS: [(&str, &str); 2] = [("Fleet", "./"), ("Models", "models")];

/// Links are relative, so that a proxy may serve the pages under a path of its own.
pub fn page(title: &str, refresh_seconds: u32, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · tailcast" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="page.css";
                link rel="stylesheet" href="dashboard.css";
                script defer src="refresh.js" {}
            }
            body {
                (header(title))
                p.offline role="alert" {
                    "tailcast is not answering, so these figures are old. Trying again…"
                }
                main data-refresh=(refresh_seconds) { (body) }
            }
        }
    };
    Html(page.into_string()).into_response()
}

fn header(title: &str) -> Markup {
    html! {
        header {
            nav {
                a.home href="./" { img src="icon.svg" alt="" width="24" height="24"; "tailcast" }
                @for (name, address) in SECTIONS {
                    a href=(address) aria-current=[(name == title).then_some("page")] { (name) }
                }
                span.link {
                    span.online { span.badge.green { "live" } }
                    span.offline { span.badge.red { "offline" } }
                }
            }
        }
    }
}

/// A page with nothing to show says why, and what to do.
pub fn blank(title: &str, advice: Markup) -> Markup {
    html! { div.card.blank { h1 { (title) } (advice) } }
}

pub fn not_found(reason: &str) -> Response {
    let advice = html! { p { (reason) } a href="./" { "See the fleet" } };
    let page = page("Not found", 5, blank("Not found", advice));
    (StatusCode::NOT_FOUND, page).into_response()
}
