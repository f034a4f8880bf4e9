//! `measure judge`, against a mock of a server. tests/llama_server.py tries a real one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::{Lab, assert_refusal, column, sums};

const KEY: &str = "sk-not-to-be-stored";

/// A request's head and body, and when it came.
type Request = (String, Value, Instant);

struct Mock {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

fn read(stream: &TcpStream) -> Request {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    (head, serde_json::from_slice(&body).unwrap(), Instant::now())
}

impl Mock {
    /// `answer` gets each request's number and prompt. It gives a status, with any more headers, and a body.
    fn new(answer: impl Fn(usize, &str) -> (&'static str, String) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, answer) = (mock.requests.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for (number, mut stream) in listener.incoming().flatten().enumerate() {
                let (requests, answer) = (requests.clone(), answer.clone());
                std::thread::spawn(move || {
                    let request = read(&stream);
                    requests.lock().unwrap().push(request.clone());
                    let (status, body) =
                        answer(number, request.1["messages"][0]["content"].as_str().unwrap());
                    let _ = write!(
                        stream,
                        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                        body.len()
                    );
                });
            }
        });
        mock
    }

    fn judge(&self, lab: &Lab, flags: &str) -> std::process::Output {
        let mut command = lab.command(&format!("measure s judge --server {} --model m {flags}", self.url));
        command.env("OPENAI_API_KEY", KEY).output().unwrap()
    }

    fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

fn completion(text: &str, ending: &str) -> (&'static str, String) {
    ("200 OK", json!({"choices": [{"message": {"content": text}, "finish_reason": ending}]}).to_string())
}

fn failure(status: &'static str, message: &str) -> (&'static str, String) {
    (status, json!({"error": {"message": message}}).to_string())
}

#[test]
fn replies_are_read_counted_and_never_asked_for_twice() {
    let steps = ["One.", "Two.", "Three.", "Four.", "It is 5."];
    let lab = Lab::with_store(&[json!({"question": "Count.", "steps": steps})], "");
    let mock = Mock::new(|_, prompt| match &prompt[prompt.len() - 2..] {
        "1." => completion("Fine. Score: [-0.25]", "stop"),
        "2." => completion(&format!("I cannot say, {KEY}"), "stop"),
        "3." => completion("Score: [1]", "length"),
        "4." => failure("400 Bad Request", "This model's maximum context length is 8 tokens."),
        _ => completion("0.5", "stop"),
    });
    let flags = "--request max_tokens=9 --request temperature=null";
    let said = String::from_utf8(mock.judge(&lab, flags).stderr).unwrap();
    assert!(
        said.contains("5 requests to send") && said.contains("no score could be read for 3 steps"),
        "{said}"
    );
    let scores =
        lab.sql("s", "SELECT value FROM step_scores WHERE method = 'judge' AND run = 'm' ORDER BY step");
    assert_eq!(column(&scores, "value"), json!([-0.25, null, null, null, 0.5]));
    assert!(lab.ok("table s --of gain").contains("Of its 5 replies 3 are unreadable"));
    assert!(mock.judge(&lab, flags).status.success() && mock.count() == 5);

    let (head, body, _) = mock.requests.lock().unwrap()[1].clone();
    assert!(
        head.starts_with("POST /v1/chat/completions ")
            && head.contains(&format!("authorization: Bearer {KEY}\r"))
    );
    assert_eq!(
        (&body["model"], &body["max_tokens"], body.get("temperature")),
        (&json!("m"), &json!(9), None)
    );
    let prompt = body["messages"][0]["content"].as_str().unwrap();
    assert!(prompt.contains("the answer 5?") && prompt.contains("Step 2: Two.") && !prompt.contains("Three"));
    assert_eq!(lab.value("s", "SELECT reply FROM judgements WHERE step = 1"), "I cannot say, [key]");
    assert!(!std::fs::read_to_string(&lab.files("s/runs")[0]).unwrap().contains(KEY));
}

#[cfg(unix)]
#[test]
fn an_interrupt_keeps_the_finished_traces_of_an_unfinished_shard() {
    for signal in ["-INT", "-TERM"] {
        let rows =
            Vec::from_iter((0..8).map(|n| json!({"question": format!("{n}?"), "response": "It is 1."})));
        let lab = Lab::with_store(&rows, "");
        // The fourth request gets no reply, so exactly three traces are finished when the signal comes.
        let (stalled, has_stalled) = std::sync::mpsc::channel();
        let mock = Mock::new(move |number, _| {
            if number == 3 {
                stalled.send(()).unwrap();
                std::thread::sleep(Duration::from_secs(600));
            }
            completion("Score: [1]", "stop")
        });
        let line = format!("measure s judge --server {} --model m --concurrency 1", mock.url);
        let job = lab.command(&line).stderr(std::process::Stdio::piped()).spawn().unwrap();
        has_stalled.recv_timeout(Duration::from_secs(120)).unwrap();
        let kill = format!("kill {signal} {}", job.id());
        std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
        let output = job.wait_with_output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains("finished traces saved"));
        assert_eq!(
            (output.status.code(), lab.value("s", "SELECT count(*) FROM judgements")),
            (None, json!(3))
        );
        lab.ok(&line);
        assert_eq!((mock.count(), lab.value("s", "SELECT count(*) FROM judgements")), (9, json!(8)));
    }
}

#[test]
fn passing_failures_are_retried_after_longer_and_longer_pauses() {
    let lab = Lab::with_store(&[json!({"question": "One?", "response": "It is 1."})], "");
    let mock = Mock::new(|number, _| match number {
        0 | 1 => failure("503 Service Unavailable", "loading"),
        2 => failure("429 Too Many Requests\r\nretry-after: 3", "slow down"),
        _ => completion("Score: [1]", "stop"),
    });
    assert!(mock.judge(&lab, "").status.success());
    let times: Vec<Instant> = mock.requests.lock().unwrap().iter().map(|request| request.2).collect();
    assert_eq!(times.len(), 4);
    assert!(
        times.windows(2).zip([0.5, 1.0, 3.0]).all(|(pair, least)| (pair[1] - pair[0]).as_secs_f64() >= least)
    );
    assert_eq!(lab.value("s", "SELECT score FROM judgements"), 1.0);

    let silent = Mock::new(|_, _| {
        std::thread::sleep(Duration::from_secs(20));
        completion("Score: [1]", "stop")
    });
    assert_refusal(
        silent.judge(&lab, "--fresh --timeout 1 --retries 1"),
        &["step 0 of trace", "failed 2 times", "timed out"],
    );
}

#[test]
fn a_failure_is_known_by_its_body_whatever_its_status() {
    let lab = Lab::with_store(&[json!({"question": "One?", "steps": ["Count.", "It is 1."]})], "");
    let overlong = "The input token count (9) exceeds the maximum number of tokens allowed (8).";
    let mock = Mock::new(move |number, _| match number {
        0 => ("200 OK", json!({"error": {"code": 502, "message": "The provider failed"}}).to_string()),
        1 => completion("Sco", "error"),
        2 => completion("Score: [1]", "stop"),
        _ => ("400 Bad Request", json!([{"error": {"code": 400, "message": overlong}}]).to_string()),
    });
    assert!(mock.judge(&lab, "--concurrency 1").status.success());
    let judged = lab.sql("s", "SELECT score, reply FROM judgements ORDER BY step");
    assert_eq!((column(&judged, "score"), mock.count()), (json!([1.0, null]), 4));
    assert!(judged[1]["reply"].as_str().unwrap().ends_with(overlong));
}

#[test]
fn a_lasting_failure_keeps_what_was_paid_for() {
    let lab = Lab::with_store(&sums(4), "");
    let failing = Mock::new(|number, _| match number {
        0..3 => completion("0", "stop"),
        _ => failure("401 Unauthorized", &format!("Incorrect API key: {KEY}")),
    });
    assert_refusal(
        failing.judge(&lab, "--concurrency 1"),
        &["401", "OPENAI_API_KEY", "Incorrect API key: [key]"],
    );
    assert_eq!((failing.count(), lab.value("s", "SELECT count(*) FROM judgements")), (4, json!(3)));

    let (busy, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let slow = Mock::new(move |_, _| {
        seen.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(200));
        busy.fetch_sub(1, SeqCst);
        completion("1", "stop")
    });
    assert!(slow.judge(&lab, "--concurrency 2").status.success());
    assert_eq!((slow.count(), most.load(SeqCst)), (11, 2));
    assert_eq!(lab.value("s", "SELECT count(DISTINCT trace_id * 10 + step) FROM judgements"), 14);

    for (answer, cause) in [
        (("200 OK", "<html>"), "no chat completion"),
        (("307 Temporary Redirect\r\nlocation: /other", ""), "307"),
    ] {
        let odd = Mock::new(move |_, _| (answer.0, answer.1.into()));
        assert_refusal(odd.judge(&lab, "--run odd --concurrency 1"), &[cause, "check --server"]);
        assert_eq!(odd.count(), 1);
    }
    assert_refusal(slow.judge(&lab, "--key-env COTLAKE_TEST_UNSET"), &["--key-env"]);
    lab.refuses(&format!("measure s judge --server {}", slow.url), &["needs --model"]);
    lab.refuses(
        &format!("measure s judge --model m --server {}", slow.url.replace("//", "//a:b@")),
        &["password"],
    );
}

#[test]
fn a_local_judge_gives_the_mean_of_its_five_replies() {
    let lab = Lab::new();
    lab.model("m", "config.json", |config| config["max_position_embeddings"] = 2048.into());
    lab.write_rows("in.jsonl", &[json!({"question": "One?", "steps": ["Count.", "It is 1."]})]);
    lab.ok("dump --model m --input in.jsonl --store s");
    lab.ok("measure s judge");
    // The same requests, as a server gets them, with each reply read as a response.
    let mock = Mock::new(|_, _| completion("0", "stop"));
    mock.judge(&lab, "--run server");
    let (scores, mut rows) = ([-1.0, -0.5, 0.0, 0.5, 1.0], Vec::new());
    let template = lab.value("s", "SELECT prompt FROM traces");
    for (_, body, _) in mock.requests.lock().unwrap().iter() {
        let prompt =
            template.as_str().unwrap().replace("One?", body["messages"][0]["content"].as_str().unwrap())
                + "Score:";
        rows.extend(
            scores.map(|score| json!({"question": "?", "prompt": prompt, "response": format!(" [{score}]")})),
        );
    }
    lab.write_rows("replies.jsonl", &rows);
    lab.ok("dump --model m --input replies.jsonl --store r");
    let chances =
        lab.sql("r", "SELECT exp(sum(logprob)) AS p FROM tokens GROUP BY trace_id ORDER BY trace_id");
    let ours = lab.sql("s", "SELECT score FROM judgements WHERE run = 'default' ORDER BY step");
    assert_eq!((ours.len(), chances.len()), (2, 10));
    for (ours, chances) in ours.iter().zip(chances.chunks(5)) {
        let chances: Vec<f64> = chances.iter().map(|row| row["p"].as_f64().unwrap()).collect();
        let mean = chances.iter().zip(scores).map(|(chance, score)| chance * score).sum::<f64>()
            / chances.iter().sum::<f64>();
        assert!((ours["score"].as_f64().unwrap() - mean).abs() < 1e-4, "{ours} against {mean}");
    }
}

#[test]
fn a_trace_whose_answer_changes_is_judged_again() {
    let lab = Lab::with_store(&[json!({"question": "Is it?", "response": "Yes, it is 12."})], "");
    let mock = Mock::new(|number, _| completion(&number.to_string(), "stop"));
    let scores = || column(&lab.sql("s", "SELECT value FROM step_scores WHERE method = 'judge'"), "value");
    mock.judge(&lab, "");
    assert_eq!(scores(), json!([0.0]));
    lab.write_rows("gold.jsonl", &[json!({"question": "Is it?", "answer": "yes"})]);
    lab.ok("grade s --gold gold.jsonl");
    assert_eq!(scores(), json!([]));
    mock.judge(&lab, "");
    assert_eq!(scores(), json!([1.0]));
}
