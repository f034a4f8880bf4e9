//! The hub's client, against a mock on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Output;
use std::sync::{Arc, Mutex};

use crate::lab::{Lab, assert_refusal, project, runtime};

const NEWEST: &str = "1111111111111111111111111111111111111111";
const TAGGED: &str = "2222222222222222222222222222222222222222";
const SHARD: &str = "model-00002-of-00002.safetensors";

#[derive(Default)]
struct State {
    /// The first line of each request.
    requests: Vec<String>,
    /// What goes wrong with the next downloads of the second shard: `cut` or `denied`.
    faults: Vec<&'static str>,
    /// Whether the main branch has moved to the tagged commit.
    moved: bool,
    /// What the next requests of any kind get in place of their file: a status, or `silence`.
    outages: Vec<&'static str>,
}

/// Serves `lab/open`, `lab/gated` for the token `secret`, and `lab/export`.
struct Hub {
    address: String,
    state: Arc<Mutex<State>>,
}

fn reply(mut stream: TcpStream, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let lines: Vec<String> = lines.collect();
    let Some((before, after)) = lines.first().and_then(|line| line.split_once("/resolve/")) else { return };
    let (revision, file) = after.split(' ').next().unwrap().split_once('/').unwrap();
    let mut state = state.lock().unwrap();
    state.requests.push(lines[0].clone());
    match state.outages.pop() {
        // The connection stays open until the process ends.
        Some("silence") => return std::mem::forget(stream),
        Some(status) => {
            return write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                .unwrap_or(());
        }
        None => {}
    }
    let commit = match revision {
        "main" if !state.moved => NEWEST,
        "main" | "v1" => TAGGED,
        other => other,
    };
    let folder = if before.ends_with("export") { "exports/optimum" } else { "architectures/qwen2" };
    let folder = if file.starts_with("tokenizer") { "tiny-llama" } else { folder };
    let bytes = std::fs::read(project("tests/data").join(folder).join(file.trim_start_matches("onnx/"))).ok();
    let is_allowed = !before.ends_with("gated") || lines.iter().any(|line| line.ends_with("Bearer secret"));
    let is_download = before.starts_with("GET");
    let fault = if is_download && file == SHARD { state.faults.pop() } else { None };
    let (status, body) = match bytes.filter(|_| [NEWEST, TAGGED].contains(&commit)) {
        _ if !is_allowed => (401, Vec::new()),
        _ if fault == Some("denied") => (403, b"<p>The link has expired.".to_vec()),
        Some(bytes) => (200, bytes),
        None => (404, Vec::new()),
    };
    let tag = format!("{}{}", body.len(), file.replace('/', ""));
    let head = format!(
        "HTTP/1.1 {status} -\r\nETag: \"{tag}\"\r\nX-Repo-Commit: {commit}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let sent = if !is_download {
        0
    } else if fault == Some("cut") {
        body.len() / 2
    } else {
        body.len()
    };
    let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub =
            Self { address: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = hub.state.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| reply(stream, &state)));
        hub
    }

    fn dump(&self, lab: &Lab, flags: &str, environment: &[(&str, &str)]) -> Output {
        self.run(lab, &format!("dump --input TRACES --keep traces {flags}"), environment)
    }

    /// A command with the lab's own copy of the hub's cache.
    fn run(&self, lab: &Lab, line: &str, environment: &[(&str, &str)]) -> Output {
        let mut command = lab.command(line);
        let is_inherited = |name: &String| name.starts_with("HF_") || name.to_uppercase().ends_with("_PROXY");
        for name in std::env::vars().map(|(name, _)| name).filter(is_inherited) {
            command.env_remove(name);
        }
        command
            .env("HF_ENDPOINT", &self.address)
            .env("HF_HOME", lab.path("hub"))
            .envs(environment.iter().copied());
        command.output().unwrap()
    }

    #[track_caller]
    fn ok(&self, lab: &Lab, flags: &str, environment: &[(&str, &str)]) -> String {
        let Output { status, stderr, .. } = self.dump(lab, flags, environment);
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(status.success(), "{stderr}");
        stderr
    }

    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

/// A lab, with the runtime fetched before the environment is changed.
fn lab() -> Lab {
    let lab = Lab::new();
    lab.ok("dump --model TINY --input TRACES --store warm --limit 1");
    lab
}

#[test]
fn a_store_has_the_commit_of_its_revision_and_stays_with_it() {
    let (hub, lab) = (Hub::start(), lab());
    for (store, model, commit) in
        [("a", "lab/open", NEWEST), ("b", "lab/open@v1", TAGGED), ("c", "lab/open --revision v1", TAGGED)]
    {
        hub.ok(&lab, &format!("--model {model} --store {store} --limit 1"), &[]);
        let manifest = lab.read(&format!("{store}/manifest.json"));
        assert!(manifest.contains(commit) && manifest.contains("\"lab/open\""), "{manifest}");
    }
    assert!(lab.path(&format!("hub/hub/models--lab--open/snapshots/{TAGGED}/config.json")).exists());
    hub.state.lock().unwrap().moved = true;
    hub.requests();
    hub.ok(&lab, "--model lab/open --store a --limit 2", &[]);
    assert_eq!(hub.requests(), [""; 0]);
    assert_refusal(hub.dump(&lab, "--model lab/open@v1 --store a", &[]), &["revision was"]);
    assert_refusal(hub.dump(&lab, "--model lab/open@v9 --store d", &[]), &["revision 'v9'"]);
}

#[test]
fn a_gated_model_needs_a_token_and_a_cached_one_no_network() {
    let (hub, lab, offline) = (Hub::start(), lab(), [("HF_HUB_OFFLINE", "YES")]);
    assert_refusal(hub.dump(&lab, "--model lab/gated --store a", &[]), &["gated", "HF_TOKEN"]);
    hub.requests();
    assert_refusal(hub.dump(&lab, "--model lab/gated --store a", &offline), &["HF_HUB_OFFLINE"]);
    assert_eq!(hub.requests(), [""; 0]);
    hub.ok(&lab, "--model lab/gated --store a", &[("HF_TOKEN", "secret"), ("HF_HUB_OFFLINE", "false")]);
    // As in a cache that another client has filled, nothing says which files the model lacks.
    std::fs::remove_dir_all(lab.path("hub/hub/models--lab--gated/.no_exist")).unwrap();
    hub.requests();
    assert!(
        hub.ok(&lab, "--model lab/gated --store b", &offline)
            .contains("chat_template.jinja is not in the hub's cache")
    );
    assert_eq!((hub.requests().len(), lab.contents("a")), (0, lab.contents("b")));
}

#[test]
fn a_download_that_breaks_off_is_never_taken_for_the_file() {
    let (hub, lab) = (Hub::start(), lab());
    // A cache of its own, so that the weights are not converted already.
    let (cache, runtime) = (lab.path("cache"), runtime());
    let environment =
        [("COTLAKE_CACHE", cache.to_str().unwrap()), ("ORT_DYLIB_PATH", runtime.to_str().unwrap())];
    hub.state.lock().unwrap().faults = vec!["cut", "denied", "cut", "denied"];
    assert_refusal(
        hub.dump(&lab, "--model lab/open --store s", &environment),
        &["cannot fetch", SHARD, "run again"],
    );
    hub.requests();
    assert!(hub.ok(&lab, "--model lab/open --store s", &environment).contains("begun again"));
    assert!(hub.requests().iter().all(|request| !request.contains("model-00001")));
    lab.assemble("m", "architectures/qwen2", "tiny-llama");
    lab.ok("dump --model m --input TRACES --keep traces --store local");
    assert_eq!(lab.contents("s"), lab.contents("local"));
}

#[test]
fn an_export_is_fetched_by_its_path_and_through_a_proxy() {
    let (hub, proxy, lab) = (Hub::start(), Hub::start(), lab());
    hub.ok(&lab, "--model lab/export/onnx/model.onnx --store s", &[("HTTP_PROXY", &proxy.address)]);
    assert!(lab.read("s/manifest.json").contains(&format!("{NEWEST}:onnx/model.onnx")));
    let (direct, relayed) = (hub.requests(), proxy.requests());
    assert!(
        direct.is_empty()
            && relayed.iter().all(|request| request.contains(&hub.address))
            && !relayed.is_empty()
    );
}

#[test]
fn a_model_that_has_judged_on_a_server_is_still_found_on_the_hub() {
    let (hub, lab) = (Hub::start(), lab());
    // The mock is no judge, but the run is recorded before it is asked.
    lab.refuses(&format!("measure warm judge --server {}/v1 --model lab/open --retries 0", hub.address), &[]);
    assert_eq!(lab.files("warm/runs").len(), 1);
    let output = hub.run(&lab, "measure warm answers --supervisor lab/open", &[]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_limit_on_requests_is_waited_out_and_silence_is_not() {
    let (hub, lab, impatient) = (Hub::start(), lab(), [("HF_HUB_ETAG_TIMEOUT", "0.5")]);
    hub.state.lock().unwrap().outages = vec!["silence"; 3];
    assert_refusal(hub.dump(&lab, "--model lab/open --store s", &impatient), &["sent nothing for 0.5 s"]);
    // More refusals than the client and the three attempts would take by themselves.
    hub.state.lock().unwrap().outages = vec!["429 -\r\nRetry-After: 0"; 12];
    assert!(hub.ok(&lab, "--model lab/open --store s", &[]).contains("the hub limits its requests"));
}

#[test]
fn a_cached_model_is_used_when_the_hub_fails() {
    let (hub, lab) = (Hub::start(), lab());
    hub.ok(&lab, "--model lab/open --store first", &[]);
    for (store, outage) in [("a", "silence"), ("b", "503 -"), ("c", "429 -\r\nRetry-After: 0")] {
        hub.state.lock().unwrap().outages = vec![outage; 100];
        hub.ok(&lab, &format!("--model lab/open --store {store}"), &[("HF_HUB_ETAG_TIMEOUT", "2")]);
        assert_eq!(lab.contents(store), lab.contents("first"));
    }
}
