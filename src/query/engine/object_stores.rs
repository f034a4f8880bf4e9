//! Where DataFusion finds files: on this machine's disks, or in any bucket that a URL names.

use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use url::Url;

#[derive(Debug)]
struct Registry;

impl ObjectStoreRegistry for Registry {
    /// Does nothing: SQL has no statement that registers an object store.
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        match url.scheme() {
            "file" => Ok(Arc::new(LocalFileSystem::new())),
            "s3" => Ok(cotlake_store::s3_client(url.host_str().unwrap_or_default())?),
            _ => exec_err!("{url} is neither on this machine nor on S3"),
        }
    }
}

/// A builder of a DataFusion runtime environment that can read local files and S3.
pub fn environment() -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(Registry))
}
