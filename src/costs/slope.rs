//! How much CPU moves with the requests from one window to the next.
//!
//! A background job lifts the level of CPU and leaves this slope alone, while a slower node or a
//! dearer release lifts both. It is an instrumental-variable regression within blocks. The
//! instrument is each window's cost summed with its neighbours', because a request is often logged
//! a window after it ran, and a plain regression would miss that part of its cost.

/// Each block is measured from its own mean, so a job that starts or ends disturbs only one.
const BLOCK_WINDOWS: usize = 20;
/// The fit is close if it leaves no more than this share of the CPU's variance.
const CLOSE_FIT: f64 = 0.1;

/// One unsaturated window.
#[derive(Clone, Copy)]
pub struct Priced {
    /// What its requests and the idle machine cost on the group's median node.
    pub cost: f64,
    /// The same, with what their latency adds.
    pub estimate: f64,
    pub used: f64,
}

/// The CPU used for each unit of cost.
pub struct Slope {
    pub value: f64,
    standard_error: f64,
    /// Whether the requests explain nearly all movement, which rules out a lag too long to see.
    pub is_close: bool,
}

/// The instrument, the cost and the CPU used, each less its block's mean.
type Centred = [f64; 3];

impl Slope {
    /// `None` of too few windows, or of traffic that never moves.
    pub fn of(windows: &[Priced]) -> Option<Self> {
        let rows = windows.windows(3).map(|near| {
            let instrument = near.iter().map(|window| window.cost).sum();
            [instrument, near[1].cost, near[1].used]
        });
        let mut rows: Vec<Centred> = rows.collect();
        rows.drain(..rows.len() % BLOCK_WINDOWS);
        for block in rows.chunks_exact_mut(BLOCK_WINDOWS) {
            for column in 0..3 {
                let mean = sum(block, |row| row[column]) / BLOCK_WINDOWS as f64;
                block.iter_mut().for_each(|row| row[column] -= mean);
            }
        }
        let strength = sum(&rows, |[z, cost, _]| z * cost);
        let rounding = 1e-12 * windows.last()?.cost.powi(2);
        if rows.len() < 2 * BLOCK_WINDOWS || strength <= rounding {
            return None;
        }
        let value = sum(&rows, |[z, _, used]| z * used) / strength;
        let residual = |[_, cost, used]: Centred| used - value * cost;
        let squares = sum(&rows, |row| residual(row).powi(2));
        // The larger of two variances: for independent errors, and for errors that come in runs.
        let independent = sum(&rows, |[z, ..]| z * z) * squares / rows.len() as f64;
        let blocks = rows.chunks_exact(BLOCK_WINDOWS);
        let clustered = blocks.map(|block| sum(block, |row| row[0] * residual(row)).powi(2));
        Some(Self {
            value,
            standard_error: independent.max(clustered.sum()).sqrt() / strength,
            is_close: squares <= CLOSE_FIT * sum(&rows, |[.., used]| used * used),
        })
    }

    /// The value plus so many standard errors.
    pub fn bound(&self, errors: f64) -> f64 {
        self.value + errors * self.standard_error
    }
}

fn sum(rows: &[Centred], term: impl Fn(Centred) -> f64) -> f64 {
    rows.iter().copied().map(term).sum()
}
