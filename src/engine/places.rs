//! Where DataFusion finds files: on this machine's disks, or in any bucket that a URL names.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use object_store::ObjectStore;
use url::Url;

use crate::store;

#[derive(Debug, Default)]
struct Places(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for Places {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        match url.scheme() {
            "s3" => Ok(store::s3_client(url.host_str().unwrap_or_default())?),
            _ => self
                .0
                .get_store(url)
                .map_err(|_| exec_datafusion_err!("{url} is neither on this machine nor on S3")),
        }
    }
}

/// The start of an environment that reaches them.
pub fn environment() -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Places::default()))
}
