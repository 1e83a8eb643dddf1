//! Every call in the schema asks who is calling, including those that are added later.

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, message, skip_field, string};
use prost::{DecodeError, Message};
use prost_types::{DescriptorProto, FileDescriptorSet};
use rcgen::{DnType, ExtendedKeyUsagePurpose};
use tailcast::rpc::proto;
use tonic::Code;
use tonic::transport::Channel;

use super::certificates::make_secret;
use super::security::secured;
use crate::support::fleet::GROUP;

/// Calls whose request names no group. Other tests show that they keep to the caller's.
const CHECKED_ELSEWHERE: [&str; 4] = [
    "/tailcast.v1.Groups/ListGroups",
    "/tailcast.v1.Fleet/Store",
    "/tailcast.v1.Fleet/Report",
    "/tailcast.v1.Models/List",
];

/// The bytes of a request of any type.
#[derive(Clone, Debug, Default)]
struct Encoded(Vec<u8>);

impl Message for Encoded {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// Each call that the aggregator serves, with a request for `GROUP` that is otherwise empty.
fn calls() -> Vec<(String, Encoded)> {
    let files = FileDescriptorSet::decode(proto::DESCRIPTORS).unwrap().file;
    let mut calls = Vec::new();
    for file in files.iter().filter(|f| !f.package().starts_with("xds.")) {
        for service in &file.service {
            for method in &service.method {
                let name = method.input_type().rsplit('.').next().unwrap();
                let mut types = files.iter().flat_map(|file| &file.message_type);
                let input = types.find(|input| input.name() == name).unwrap();
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                calls.push((path, asking_for_the_group(input)));
            }
        }
    }
    calls
}

fn asking_for_the_group(input: &DescriptorProto) -> Encoded {
    let mut bytes = Vec::new();
    for field in &input.field {
        let tag = field.number() as u32;
        match field.name() {
            "group" | "groups" => string::encode(tag, &GROUP.to_owned(), &mut bytes),
            "scalerMetadata" => bytes.extend(keda_trigger().0),
            "scaledObjectRef" => message::encode(tag, &keda_trigger(), &mut bytes),
            _ => {}
        }
    }
    Encoded(bytes)
}

fn keda_trigger() -> Encoded {
    let mut bytes = Vec::new();
    for (key, value) in [("group", GROUP), ("targetValue", "1")] {
        let mut entry = Encoded::default();
        string::encode(1, &key.to_owned(), &mut entry.0);
        string::encode(2, &value.to_owned(), &mut entry.0);
        message::encode(3, &entry, &mut bytes);
    }
    Encoded(bytes)
}

async fn is_denied(channel: &Channel, path: &str, request: &Encoded) -> bool {
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<Encoded, Encoded>::default();
    let requests = tonic::Request::new(tokio_stream::once(request.clone()));
    let reply = client.streaming(requests, path.parse().unwrap(), codec);
    reply
        .await
        .is_err_and(|status| status.code() == Code::PermissionDenied)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_call_serves_a_certificate_without_a_role_or_of_another_group() {
    let (site, _aggregator) = secured();
    let (subject, usage) = (
        [(DnType::CommonName, "a")],
        ExtendedKeyUsagePurpose::ClientAuth,
    );
    make_secret(&site, "no-role", &subject, usage, None);
    site.certify(&[
        "agent * --group blog",
        "subscriber blogger --group blog",
        "admin blogger --group blog",
    ]);
    let connect = async |holder| site.remote(Some(holder)).connect().await.unwrap();
    let (no_role, admin, agent) = (
        connect("no-role").await,
        connect("admin-ops").await,
        connect("agent-web-1").await,
    );
    let mut bound = Vec::new();
    for holder in ["agent-*", "subscriber-blogger", "admin-blogger"] {
        bound.push((holder, connect(holder).await));
    }

    let calls = calls();
    assert!(calls.len() >= 19, "{calls:?}");
    for (path, request) in &calls {
        assert!(is_denied(&no_role, path, request).await, "{path}");
        if CHECKED_ELSEWHERE.contains(&&**path) {
            continue;
        }
        for (holder, channel) in &bound {
            assert!(is_denied(channel, path, request).await, "{holder} {path}");
        }
        let is_for_agents = path.starts_with("/tailcast.v1.Fleet/");
        let entitled = if is_for_agents { &agent } else { &admin };
        assert!(!is_denied(entitled, path, request).await, "{path}");
    }
}
