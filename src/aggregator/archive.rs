//! The dashboard's view of the store.

use std::sync::Arc;

use anyhow::Result;

use super::admin::describe;
use super::fleet::Fleet;
use super::totals;
use crate::forecast::{DaysAhead, TooLittleHistory};
use crate::rpc::proto;
use crate::store::timeline::Timeline;
use crate::store::totals::StoredTotals;
use crate::store::{Resolution, SeriesName};
use crate::types::{Source, Timestamp, Total, Window};
use crate::web::dashboard;

pub struct StoreArchive(pub Arc<Fleet>);

impl StoreArchive {
    async fn read(
        &self,
        source: &Source,
        resolution: Resolution,
        from: Timestamp,
    ) -> Result<Vec<Window>> {
        let Source {
            node,
            service,
            group,
            ..
        } = source.clone();
        let range = from..Timestamp::MAX;
        let blocks = self
            .0
            .store
            .read(
                &SeriesName {
                    group,
                    node,
                    service,
                },
                resolution,
                range.clone(),
            )
            .await?;
        let open = move || Timeline::new(blocks, resolution, range).into_windows();
        Ok(tokio::task::spawn_blocking(open).await??)
    }
}

#[tonic::async_trait]
impl dashboard::Archive for StoreArchive {
    async fn windows(&self, source: &Source, from: Timestamp) -> Result<Vec<Window>> {
        self.read(source, Resolution::Windows, from).await
    }

    async fn minutes(&self, source: &Source, from: Timestamp) -> Result<Vec<Window>> {
        self.read(source, Resolution::Minutes, from).await
    }

    async fn totals(&self, group: &str, from: Timestamp) -> Result<Vec<Total>> {
        let documents = self.0.totals.documents(group);
        StoredTotals(&documents).minutes(from..Timestamp::MAX).await
    }

    async fn quarters(&self, group: &str, from: Timestamp) -> Result<Vec<Total>> {
        let documents = self.0.totals.documents(group);
        StoredTotals(&documents)
            .quarters(from..Timestamp::MAX)
            .await
    }

    async fn days_ahead(&self, group: &str) -> Result<Result<DaysAhead, TooLittleHistory>> {
        totals::days_ahead(&self.0.totals, group).await
    }

    async fn models(&self) -> Result<Vec<proto::GroupModels>> {
        describe(&self.0).await
    }
}
