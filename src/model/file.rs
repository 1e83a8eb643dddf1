//! The model file. Numbers are little-endian.
//!
//! | Bytes | Holds |
//! |---|---|
//! | 8 | `TAILCAST` |
//! | 4 | the format's version |
//! | 32 | SHA-256 of all that follows |
//! | 4 | the length of the metadata |
//! | | the metadata, as MessagePack with named fields |
//! | | the LSTMs' weights, as safetensors |

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::features::FeatureLayout;
use super::predictors::{Band, LstmRole, TrainedCgp, TrainedLstm};
use super::{Contents, Summary};
use crate::nn::lstm::{Lstm, Shape};

pub const MAX_MODEL_BYTES: usize = 32 << 20;

const MAGIC: &[u8; 8] = b"TAILCAST";
const FORMAT: u32 = 1;
/// Decoded, the metadata can take some tens of times its length, so it has a limit of its own.
const MAX_METADATA_BYTES: usize = 4 << 20;
const MAX_TENSOR_HEADER_BYTES: u64 = 64 << 10;
const CUT_SHORT: &str = "the model is cut short";

/// A later release wrote it, so it is not damaged and must be left as it is.
#[derive(Debug, thiserror::Error)]
#[error(
    "the model has format {0}, and this tailcast reads format {FORMAT}; upgrade, or train it again"
)]
pub struct NewerModel(u32);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Metadata {
    layout: FeatureLayout,
    lstms: Vec<(LstmRole, Shape, Vec<Band>)>,
    cgps: Vec<TrainedCgp>,
    summary: Summary,
}

pub fn write(contents: &Contents) -> Vec<u8> {
    let Contents {
        layout,
        lstms,
        cgps,
        summary,
    } = contents.clone();
    let describe = |lstm: TrainedLstm| (lstm.role, lstm.net.shape().clone(), lstm.bands);
    let lstms = lstms.into_iter().map(describe).collect();
    let metadata = Metadata {
        layout,
        lstms,
        cgps,
        summary,
    };
    let metadata = rmp_serde::to_vec_named(&metadata).expect("the metadata is plain data");

    let tensors = contents.lstms.iter().flat_map(|lstm| {
        lstm.net.matrices().into_iter().map(|(name, size, range)| {
            let bytes = bytemuck::cast_slice(&lstm.net.weights()[range]);
            let view = TensorView::new(Dtype::F32, size.into(), bytes);
            (
                format!("{}.{name}", lstm.role.name()),
                view.expect("a matrix has its own size"),
            )
        })
    });
    let weights = safetensors::serialize(tensors, None).expect("the tensors are whole");
    seal(
        &[
            &(metadata.len() as u32).to_le_bytes()[..],
            &metadata,
            &weights,
        ]
        .concat(),
    )
}

pub(super) fn seal(body: &[u8]) -> Vec<u8> {
    [
        MAGIC,
        &FORMAT.to_le_bytes()[..],
        &Sha256::digest(body),
        body,
    ]
    .concat()
}

/// The contents and their version.
pub fn read(bytes: &[u8]) -> Result<(Contents, String)> {
    let rest = bytes
        .strip_prefix(MAGIC)
        .context("this is not a tailcast model")?;
    ensure!(
        bytes.len() <= MAX_MODEL_BYTES,
        "the model is over {} MiB",
        MAX_MODEL_BYTES >> 20
    );
    let (format, rest) = rest.split_first_chunk().context(CUT_SHORT)?;
    let format = u32::from_le_bytes(*format);
    ensure!(format <= FORMAT, NewerModel(format));
    ensure!(format == FORMAT, "the model is damaged: it has no format");
    let (checksum, body) = rest.split_first_chunk::<32>().context(CUT_SHORT)?;
    ensure!(
        Sha256::digest(body)[..] == checksum[..],
        "the model is damaged or cut short: its checksum does not match"
    );
    let contents = read_body(body).context("the model is malformed")?;
    Ok((
        contents,
        checksum[..6]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect(),
    ))
}

/// A checksum proves nothing about who wrote the bytes, so every size and index is checked.
fn read_body(body: &[u8]) -> Result<Contents> {
    let (length, rest) = body.split_first_chunk().context(CUT_SHORT)?;
    let length = u32::from_le_bytes(*length) as usize;
    ensure!(
        length <= MAX_METADATA_BYTES,
        "its metadata is over {} MiB",
        MAX_METADATA_BYTES >> 20
    );
    let (metadata, weights) = rest.split_at_checked(length).context(CUT_SHORT)?;
    let mut decoder = rmp_serde::Deserializer::from_read_ref(metadata);
    decoder.set_max_depth(16);
    let Metadata {
        layout,
        lstms,
        cgps,
        summary,
    } = Metadata::deserialize(&mut decoder)?;
    ensure!(
        layout.is_sound(),
        "its scales, horizons, templates or costs are out of range"
    );
    let is_ordered = cgps.is_sorted_by(|a, b| (a.target, a.horizon) < (b.target, b.horizon));
    ensure!(
        is_ordered && cgps.iter().all(|cgp| cgp.is_sound(&layout)),
        "a CGP network is miswired"
    );
    ensure!(
        lstms.is_sorted_by(|a, b| a.0 < b.0),
        "an LSTM appears twice"
    );

    let header_bytes = u64::from_le_bytes(*weights.first_chunk().context(CUT_SHORT)?);
    ensure!(
        header_bytes <= MAX_TENSOR_HEADER_BYTES,
        "it lists too many weights"
    );
    let tensors = SafeTensors::deserialize(weights)?;
    let lstms = lstms.into_iter().map(|(role, shape, bands)| {
        let lstm = TrainedLstm {
            role,
            net: read_weights(&tensors, role, shape)?,
            bands,
        };
        ensure!(
            lstm.is_sound(&layout),
            "the {} LSTM does not fit its inputs or is not finite",
            role.name()
        );
        Ok(lstm)
    });
    let lstms = lstms.collect::<Result<_>>()?;
    Ok(Contents {
        layout,
        lstms,
        cgps,
        summary,
    })
}

fn read_weights(tensors: &SafeTensors, role: LstmRole, shape: Shape) -> Result<Lstm> {
    shape.check()?;
    let mut net = Lstm::zeros(shape);
    for (name, size, range) in net.matrices() {
        let name = format!("{}.{name}", role.name());
        let tensor = tensors.tensor(&name)?;
        ensure!(
            tensor.dtype() == Dtype::F32 && tensor.shape() == size,
            "{name} has the wrong shape"
        );
        bytemuck::cast_slice_mut(&mut net.weights_mut()[range]).copy_from_slice(tensor.data());
    }
    Ok(net)
}
