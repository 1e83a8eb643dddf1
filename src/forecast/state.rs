//! The saved form of a forecaster: a version byte, a checksum, then MessagePack.

use xxhash_rust::xxh3::xxh3_64;

use super::{Forecaster, Learned};

/// Raise this whenever a saved field, or the meaning of a learned number, changes.
const VERSION: u8 = 1;

/// Why saved state was refused. The forecaster is left as it was, and learns afresh.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RestoreError {
    #[error("the forecaster's saved state is damaged")]
    Damaged,
    #[error("the forecaster's saved state has version {0}, and this tailcast reads {VERSION}")]
    Version(u8),
    #[error("the forecaster's saved state is for another window width or other horizons")]
    Settings,
}

impl Forecaster {
    /// All that has been learned online. The trained model is not included.
    pub fn save(&self) -> Vec<u8> {
        let body = rmp_serde::to_vec(&self.learned).expect("plain data serialises");
        [&[VERSION][..], &xxh3_64(&body).to_le_bytes(), &body].concat()
    }

    /// Takes up what [`Self::save`] wrote, keeping the model in use.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), RestoreError> {
        let (&version, rest) = bytes.split_first().ok_or(RestoreError::Damaged)?;
        if version != VERSION {
            return Err(RestoreError::Version(version));
        }
        let (checksum, body) = rest.split_first_chunk().ok_or(RestoreError::Damaged)?;
        if u64::from_le_bytes(*checksum) != xxh3_64(body) {
            return Err(RestoreError::Damaged);
        }
        let saved: Learned = rmp_serde::from_slice(body).map_err(|_| RestoreError::Damaged)?;
        if saved.windows.settings() != self.learned.windows.settings() {
            return Err(RestoreError::Settings);
        }
        self.learned = saved;
        Ok(())
    }
}
