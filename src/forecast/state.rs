//! The saved form of a forecaster: a version byte, a checksum, then MessagePack.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

/// Raise this whenever a saved field, or the meaning of a learned number, changes.
pub const VERSION: u8 = 2;

/// Why saved state was refused. The forecaster is left as it was.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RestoreError {
    #[error("the forecaster's saved state is damaged")]
    Damaged,
    /// A newer tailcast wrote it, and may be back: the caller must not save over it.
    #[error(
        "the forecaster's saved state has version {0}, and this tailcast reads up to {VERSION}"
    )]
    Version(u8),
    #[error("the forecaster's saved state is for another window width or other horizons")]
    Settings,
}

pub fn seal(learned: &impl Serialize) -> Vec<u8> {
    let body = rmp_serde::to_vec(learned).expect("plain data serialises");
    [&[VERSION][..], &xxh3_64(&body).to_le_bytes(), &body].concat()
}

/// The version, which is not newer than this one, and the checked body.
pub fn unseal(bytes: &[u8]) -> Result<(u8, &[u8]), RestoreError> {
    let (&version, rest) = bytes.split_first().ok_or(RestoreError::Damaged)?;
    let (checksum, body) = rest.split_first_chunk().ok_or(RestoreError::Damaged)?;
    if version == 0 || u64::from_le_bytes(*checksum) != xxh3_64(body) {
        return Err(RestoreError::Damaged);
    }
    // Only a sound file is from a newer release: any other starts with a byte too.
    if version > VERSION {
        return Err(RestoreError::Version(version));
    }
    Ok((version, body))
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, RestoreError> {
    rmp_serde::from_slice(body).map_err(|_| RestoreError::Damaged)
}
