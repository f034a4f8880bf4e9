//! Objects on S3, as paths of the form `s3://BUCKET/KEY`. Every call blocks until it is done.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::buffered::BufWriter;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use tokio::io::AsyncWriteExt;
use url::Url;

const SCHEME: &str = "s3://";
/// Large files are transferred in parts of this size, so that no request reaches the client's timeout.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 4;
/// S3 allows at most 10,000 parts in one upload.
const MOST_PARTS: usize = 9000;

/// Whether a path is on S3.
pub fn is_remote(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

fn failure(error: object_store::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    match error {
        object_store::Error::NotFound { .. } if !cause.contains("NoSuchBucket") => ErrorKind::NotFound.into(),
        object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. } => {
            ErrorKind::AlreadyExists.into()
        }
        _ => Error::other(format!(
            "{}; check the bucket's name, AWS_ENDPOINT, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            Vec::from_iter(cause.split_whitespace()).join(" ")
        )),
    }
}

/// The S3 client for a bucket, configured from the `AWS_` environment variables.
pub fn client(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    static CLIENTS: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(bucket) {
        return Ok(client.clone());
    }
    let retry = RetryConfig { max_retries: 7, retry_timeout: Duration::from_secs(90), ..Default::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    // The settings are validated here, because the S3 client panics on a malformed one.
    let is_plain =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if !is_plain(bucket) {
        return Err(Error::other(format!("'{bucket}' is no bucket's name; write s3://BUCKET/FOLDER")));
    }
    use Setting::{AccessKeyId, Endpoint, Region, S3Endpoint, SecretAccessKey, Token};
    for key in [AccessKeyId, SecretAccessKey, Token, Region, Endpoint, S3Endpoint] {
        let Some(value) = builder.get_config_value(&key) else { continue };
        let name = key.as_ref().to_uppercase();
        if !value.bytes().all(|byte| byte.is_ascii_graphic()) || key == Region && !is_plain(&value) {
            return Err(Error::other(format!(
                "{name} has a space, a line end or another stray character; set it again"
            )));
        }
        if matches!(key, Endpoint | S3Endpoint) {
            if Url::parse(&value).is_err() || !matches!(value.split_once("://"), Some(("http" | "https", _)))
            {
                return Err(Error::other(format!("{name} is '{value}'; write it as https://HOST:PORT")));
            }
            builder = builder.with_allow_http(value.starts_with("http:"));
        }
    }
    let client: Arc<dyn ObjectStore> = Arc::new(builder.build().map_err(failure)?);
    clients.insert(bucket.to_owned(), client.clone());
    Ok(client)
}

/// Runs `work` on a separate Tokio runtime and blocks until it is done. The caller may already be inside
/// another runtime, where `block_on` would panic.
fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    static THREADS: LazyLock<Result<tokio::runtime::Runtime>> = LazyLock::new(tokio::runtime::Runtime::new);
    let (sender, receiver) = std::sync::mpsc::channel();
    THREADS.as_ref().map_err(Error::other)?.spawn(async move { sender.send(work.await).is_ok() });
    receiver.recv().map_err(|_| Error::other("the request to S3 was abandoned"))?
}

/// An object's metadata, from a HEAD request.
pub struct Head {
    pub bytes: u64,
    pub modified: SystemTime,
    pub version: UpdateVersion,
}

/// One key in a bucket.
pub struct Object {
    bucket: String,
    client: Arc<dyn ObjectStore>,
    key: Key,
}

impl Object {
    /// The object that an `s3://` path names; `None` for a local path.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let text = path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let Some(rest) = text.strip_prefix(SCHEME) else { return Ok(None) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let key = Key::parse(key).map_err(Error::other)?;
        Ok(Some(Self { bucket: bucket.to_owned(), client: client(bucket)?, key }))
    }

    /// The object's URL, with the key percent-encoded.
    pub fn url(&self) -> Result<Url> {
        let mut url = Url::parse(&format!("{SCHEME}{}/", self.bucket)).map_err(Error::other)?;
        url.path_segments_mut().map_err(|()| ErrorKind::InvalidInput)?.clear().extend(self.key.parts());
        Ok(url)
    }

    pub fn head(&self) -> Result<Head> {
        let (client, key) = (self.client.clone(), self.key.clone());
        let found = wait(async move { client.head(&key).await.map_err(failure) })?;
        let version = UpdateVersion { e_tag: found.e_tag, version: found.version };
        Ok(Head { bytes: found.size, modified: found.last_modified.into(), version })
    }

    /// The bytes of a small object.
    pub fn read(self) -> Result<Vec<u8>> {
        let read = async move { Ok(self.client.get(&self.key).await?.bytes().await?.into()) };
        wait(async { read.await.map_err(failure) })
    }

    /// Writes an object of any size to `sink`, and returns `sink`.
    pub fn download<W: Write + Send + 'static>(self, mut sink: W) -> Result<W> {
        let size = self.head()?.bytes;
        wait(async move {
            let part = |start| self.client.get_range(&self.key, start..size.min(start + PART_BYTES as u64));
            let mut parts = stream::iter((0..size).step_by(PART_BYTES)).map(part).buffered(PARTS_AT_ONCE);
            while let Some(bytes) = parts.try_next().await.map_err(failure)? {
                sink.write_all(&bytes)?;
            }
            Ok(sink)
        })
    }

    /// Writes a small object. If the mode's condition fails, the error is `AlreadyExists`.
    pub fn write(self, bytes: Vec<u8>, mode: PutMode) -> Result<()> {
        wait(async move {
            self.client.put_opts(&self.key, bytes.into(), mode.into()).await.map(drop).map_err(failure)
        })
    }

    /// Writes a file of any size. The object appears whole or not at all.
    pub fn upload(self, mut file: File) -> Result<()> {
        let part = PART_BYTES.max(file.metadata()?.len() as usize / MOST_PARTS);
        wait(async move {
            let mut writer =
                BufWriter::with_capacity(self.client, self.key, part).with_max_concurrency(PARTS_AT_ONCE);
            loop {
                let mut bytes = Vec::new();
                if (&mut file).take(PART_BYTES as u64).read_to_end(&mut bytes)? == 0 {
                    return writer.shutdown().await;
                }
                if let Err(error) = writer.put(bytes.into()).await {
                    // S3 keeps, and charges for, the parts of an upload that is neither finished nor aborted.
                    return writer.abort().await.and(Err(error)).map_err(failure);
                }
            }
        })
    }

    /// The names of the objects and folders directly below this key.
    pub fn children(self) -> Result<Vec<PathBuf>> {
        let found =
            wait(async move { self.client.list_with_delimiter(Some(&self.key)).await.map_err(failure) })?;
        let keys = found.objects.into_iter().map(|object| object.location).chain(found.common_prefixes);
        Ok(keys.filter_map(|key| key.filename().map(PathBuf::from)).collect())
    }

    pub fn remove(self) -> Result<()> {
        wait(async move { self.client.delete(&self.key).await.map_err(failure) })
    }
}
