//! The two published models chained: requests from the workload LSTM, counted into windows.

use crate::types::{TemplateCount, Window};
use crate::workload::{Event, Trace};

/// Counts generated events into as many windows as `like` has, of the same width.
pub fn windows(events: impl Iterator<Item = Event>, trace: &Trace, like: &[Window]) -> Vec<Window> {
    let mut events = events.peekable();
    let (Some(first), Some(&Window { seconds, .. })) = (events.peek(), like.first()) else {
        return Vec::new();
    };
    let start = first.time.floor(seconds);
    let count = |index: usize| {
        let start = start.plus_seconds(index as i64 * i64::from(seconds));
        let mut window = Window {
            logged_seconds: seconds,
            ..Window::unknown(start, seconds)
        };
        while let Some(event) = events.next_if(|event| event.time < window.end()) {
            let template = trace.templates[trace.kinds[event.kind]].clone();
            window.templates.push(TemplateCount {
                template,
                served: 1,
                rejected: 0,
            });
        }
        window.sort_templates();
        window.templates.shrink_to_fit();
        window
    };
    (0..like.len()).map(count).collect()
}
