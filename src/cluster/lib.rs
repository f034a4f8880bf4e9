//! Runs queries on a Ballista cluster: the client, and the scheduler and executor processes.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use cotlake_core::Events;
use cotlake_query::engine::{self, plain, threads};
use cotlake_query::{Address, Cluster};
use cotlake_store::Dtype;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion_proto::protobuf::PhysicalPlanNode;

const HEARTBEAT_SECONDS: u64 = 2;
/// An executor that sends no heartbeat for this long has its work given to the other executors.
const TIMEOUT_SECONDS: u64 = 20;
/// The gRPC message limit. It is large because a plan lists every file that it reads.
const MESSAGE_BYTES: u32 = 256 << 20;
/// The minimum number of partitions. DataFusion's default is the client's core count, which says nothing
/// about the cluster.
const LEAST_PARTITIONS: usize = 16;

/// The operators that give the same rows on a cluster as locally. Ballista 55 silently changes some others:
/// it drops a window's FILTER and its direction, and repeats a nested loop's unmatched rows in every task.
const TRUSTED: &str = "AggregateExec CoalescePartitionsExec CooperativeExec DataSourceExec EmptyExec \
    FilterExec GlobalLimitExec HashJoinExec LocalLimitExec ProjectionExec RepartitionExec SortExec \
    SortExec(TopK) SortMergeJoinExec SortPreservingMergeExec UnionExec";

/// Names a part of the plan that is unsafe on the cluster: an operator outside [`TRUSTED`], or a source with
/// a LIMIT, since an in-memory table would lose that LIMIT there.
fn untrusted(plan: &Arc<dyn ExecutionPlan>) -> Option<&str> {
    let children = plan.children();
    if children.is_empty() && plan.fetch().is_some() {
        return Some("a LIMIT on a bare table");
    }
    let is_trusted = TRUSTED.split(' ').any(|name| name == plan.name());
    if is_trusted { children.into_iter().find_map(untrusted) } else { Some(plan.name()) }
}

/// A connection to a scheduler.
struct Client {
    address: Address,
    events: Events,
}

/// Connects to a scheduler, and refuses one that does not answer.
pub fn connect(address: Address, events: &Events) -> Result<Box<dyn Cluster>> {
    TcpStream::connect(address.to_string())
        .with_context(|| format!("no scheduler answers at {address}; start one with `cotlake scheduler`"))?;
    Ok(Box::new(Client { address, events: events.clone() }))
}

#[async_trait::async_trait(?Send)]
impl Cluster for Client {
    fn adapt(&self, config: SessionConfig) -> SessionConfig {
        let partitions = config.target_partitions().max(LEAST_PARTITIONS);
        config
            .upgrade_for_ballista()
            .with_target_partitions(partitions)
            // Without this option, a scalar subquery with several rows would multiply the outer rows, not
            // fail.
            .set_bool("datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery", true)
            .with_ballista_grpc_client_max_message_size(MESSAGE_BYTES as usize)
    }

    /// The client plans the query, because a scheduler that could not see a file would treat the file as
    /// empty.
    async fn execute(&self, frame: DataFrame) -> Result<SendableRecordBatchStream> {
        let task = frame.task_ctx();
        let (config, session) = (task.session_config().clone(), task.session_id());
        let plan = frame.create_physical_plan().await.map_err(plain)?;
        if let Some(operator) = untrusted(&plan) {
            self.events
                .warn(format!("queries that need {operator} run on this machine, and not on the cluster"));
            return execute_stream(plan, Arc::new(task)).map_err(plain);
        }
        let url = format!("http://{}", self.address);
        let codec = BallistaPhysicalExtensionCodec::default();
        let settings = config.ballista_config();
        let job = execute_physical_plan::<PhysicalPlanNode>(url, &settings, plan, &codec, session, config);
        job.await.map_err(plain).with_context(|| format!("the cluster at {} failed", self.address))
    }
}

/// The session state that scheduler and executors decode plans with: DataFusion's functions and cotlake's.
fn state(config: SessionConfig) -> datafusion::common::Result<SessionState> {
    let state = SessionStateBuilder::new_from_existing(default_session_builder(config)?);
    let context =
        SessionContext::new_with_state(state.with_runtime_env(engine::environment().build_arc()?).build());
    engine::register_functions(&context);
    [Dtype::F32, Dtype::Bf16].into_iter().for_each(|dtype| context.register_udf(engine::unpack(dtype)));
    context.register_udf(engine::text_map());
    Ok(context.state())
}

/// Checks that an address is free to listen on, and replaces port 0 with a free port.
fn free(address: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
    Ok(listener.local_addr()?)
}

/// Runs a scheduler until the process is stopped.
pub fn schedule(listen: SocketAddr, events: &Events) -> Result<()> {
    let listen = free(listen)?;
    let config = SchedulerConfig {
        bind_host: listen.ip().to_string(),
        bind_port: listen.port(),
        // Executors poll for work, so the scheduler needs no public host name beyond the address they dial.
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        executor_timeout_seconds: TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        no_executors_grace_period_seconds: 3 * TIMEOUT_SECONDS,
        grpc_server_max_decoding_message_size: MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MESSAGE_BYTES,
        override_session_builder: Some(Arc::new(state)),
        ..SchedulerConfig::default()
    };
    events.note(format!("The scheduler listens on {listen}"));
    let serve = async {
        start_server(BallistaCluster::new_from_config(&config).await?, listen, Arc::new(config)).await
    };
    threads().build()?.block_on(serve).map_err(|error| anyhow!("the scheduler failed: {error}"))
}

/// Runs an executor until the process is stopped.
pub fn work(
    scheduler: &Address,
    listen: SocketAddr,
    cores: usize,
    memory_limit: Option<usize>,
    events: &Events,
) -> Result<()> {
    ensure!(
        !listen.ip().is_unspecified(),
        "--listen needs the address by which other machines reach this one"
    );
    let (listen, scratch) = (free(listen)?, tempfile::tempdir()?);
    let spills = scratch.path().to_owned();
    let config = ExecutorProcessConfig {
        bind_host: listen.ip().to_string(),
        external_host: Some(listen.ip().to_string()),
        port: listen.port(),
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        scheduler_connect_timeout_seconds: TIMEOUT_SECONDS as u16,
        task_scheduling_policy: TaskSchedulingPolicy::PullStaged,
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        vcores: cores,
        memory_pool_size: memory_limit.map(|bytes| bytes as u64),
        work_dir: Some(scratch.path().to_string_lossy().into_owned()),
        job_data_clean_up_interval_seconds: Duration::from_mins(10).as_secs(),
        job_data_ttl_seconds: Duration::from_hours(6).as_secs(),
        grpc_max_decoding_message_size: MESSAGE_BYTES,
        grpc_max_encoding_message_size: MESSAGE_BYTES,
        override_function_registry: Some(Arc::new((&state(SessionConfig::new_with_ballista())?).into())),
        override_runtime_producer: Some(Arc::new(move |_| {
            engine::environment().with_temp_file_path(&spills).build_arc()
        })),
        ..ExecutorProcessConfig::default()
    };
    events.note(format!("The executor listens on {listen}, and works in {}", scratch.path().display()));
    let serve = start_executor_process(Arc::new(config));
    threads().build()?.block_on(serve).map_err(|error| anyhow!("the executor of {scheduler} failed: {error}"))
}
