//! Files as people save them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::lab::{Lab, assert_refusal, column, json_lines};

const CSV: &str = "question,answer,response,correct\n\"Zoë has 2, adds 3. Sum?\",5,\"2 + 3\n= \"\"5\"\"\",true\nHalf of 8?,4,It is 3.,false\n";

fn clean() -> [Value; 2] {
    [
        json!({"question": "Zoë has 2, adds 3. Sum?", "answer": 5, "response": "2 + 3\n= \"5\"", "correct": true}),
        json!({"question": "Half of 8?", "answer": "4", "response": "It is 3.", "correct": false}),
    ]
}

fn utf16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_spelling_of_a_file_gives_the_same_traces() {
    let lab = Lab::with_store(&clean(), "");
    let expected = lab.rows("preview in.jsonl --dataset d");
    assert_eq!(column(&expected, "answer"), json!(["5", "3"]));
    lab.write("in.csv", CSV);
    lab.ok("sql s --attach c=in.csv `COPY c TO 'saved.parquet'`");
    let parquet = std::fs::read(lab.path("saved.parquet")).unwrap();
    let (lines, [first, second]) = (lab.read("in.jsonl"), clean());
    let spreadsheet = "sep=;\r\nMy questions;;;\r\n;;;\r\n Question ;ANSWER;Model Response;Is-Correct;\r\n\
        Zoë has 2, adds 3. Sum?;5;\"2 + 3\r\n= \"\"5\"\"\";Yes;\r\n;;;;\r\n\r\nHalf of 8?;4;It is 3.;0;";
    for (name, bytes) in [
        ("a.jsonl", format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n\r\n")).into_bytes()),
        ("b.jsonl", utf16(&lines)),
        ("c.jsonl.gz", gzip(lines.as_bytes())),
        ("d.json", serde_json::to_vec_pretty(&clean()).unwrap()),
        ("e.json", json!({"version": 1, "data": clean()}).to_string().into_bytes()),
        ("f.txt", format!("{first:#}{second:#}").into_bytes()),
        ("g.csv", CSV.into()),
        ("h.csv", format!("\u{feff}{spreadsheet}").into_bytes()),
        ("i.tsv", utf16(&spreadsheet.replace(';', "\t"))),
        ("j.parquet.gz", gzip(&parquet)),
        ("k.parquet", parquet),
    ] {
        lab.write(name, bytes);
        assert_eq!(lab.rows(&format!("preview {name} --dataset d")), expected, "{name}");
    }
}

#[test]
fn a_file_that_cannot_be_read_right_is_refused() {
    let lab = Lab::new();
    for (name, bytes, parts) in [
        ("latin.csv", &b"question,answer\nOne?,1\nCaf\xe9?,1\n"[..], &["line 3", "not UTF-8"][..]),
        ("latin.jsonl", b"{\"question\": \"Caf\xe9?\"}", &["line 1", "not UTF-8"]),
        ("quote.csv", b"answer,question\n1,\"Open\n2,Next\n", &["line 2", "never closes"]),
        ("ragged.csv", b"question,answer\r\nOne?,1\r\nMany?,1,250\r\n", &["line 3", "3 cells"]),
        ("marks.csv", b"question;answer\nMany?;1.250\n", &["line 2", "1.250", "thousands"]),
        ("twice.csv", b"question,answer,answer\nOne?,1,2\n", &["two columns"]),
        ("names.csv", b"Frage,Antwort\nEins?,1\n", &["Frage", "--field question="]),
        ("cut.json", b"[{\"question\": \"Q\"},", &["cut off"]),
        ("book.xlsx", b"PK\x03\x04", &["as CSV"]),
    ] {
        lab.write(name, bytes);
        lab.refuses(&format!("preview {name}"), &[&[name], parts].concat());
    }
    assert_eq!(lab.rows("preview names.csv --field question=frage --field gold=Antwort")[0]["gold"], "1");
}

#[test]
fn files_without_a_header() {
    let lab = Lab::new();
    lab.write("de.tsv", "Wie viele \"Eier\", genau?\t2,125\nUnd dann?\t3\n");
    assert_eq!(column(&lab.rows("preview de.tsv"), "gold"), json!(["2125", "3"]));
    lab.write("exam.csv", "\"Pick, please.\",\"0,1\",input,c,d,B\nAgain.,a,b,c,d,D\n");
    let rows = lab.rows("preview exam.csv");
    assert_eq!(rows[0]["question"], "Pick, please.\nChoices:\n(A) 0,1\n(B) input\n(C) c\n(D) d");
    assert_eq!(column(&rows, "gold"), json!(["B", "D"]));
    lab.write("spaced.csv", "question, answer, response\nOne?, NaN, It is 1.\n");
    let row = &lab.rows("preview spaced.csv")[0];
    assert_eq!([&row["gold"], &row["response"]], [&Value::Null, &json!("It is 1.")]);
    lab.write("quotes.tsv", "\"Hi\" she said?\t1\n\"Open?\t2\n");
    assert_eq!(column(&lab.rows("preview quotes.tsv"), "question"), json!(["\"Hi\" she said?", "\"Open?"]));
    lab.write("odd.csv", "7,x,Why?\n");
    assert_eq!(lab.rows("preview odd.csv --field question=2 --field gold=0")[0]["gold"], "7");
}

#[test]
fn folders_globs_and_nested_fields() {
    let lab = Lab::new();
    lab.write_rows("sets/b.jsonl", &[json!({"x": {"q": ["B"]}})]);
    lab.write_rows("sets/a/deep.jsonl", &[json!({"x": {"q": ["A"]}})]);
    lab.write("sets/README.md", "Not data.");
    let (out, log) = lab.both("preview sets --field question=x.q[0] --field question_id=@row --format json");
    let rows = json_lines(&out);
    assert!(log.contains("question ← x.q[0]"), "{log}");
    assert_eq!(column(&rows, "question"), json!(["A", "B"]));
    assert_eq!(column(&rows, "question_id"), json!(["0", "0"]));
    assert_eq!((&rows[0]["dataset"], &rows[0]["fields"]["file"]), (&json!("sets"), &json!("a/deep")));
    assert_eq!(column(&lab.rows("preview sets/*.jsonl --field question=x.q.0"), "question"), json!(["B"]));
    lab.refuses("preview sets/*.csv", &["no file to read"]);
}

/// Answers three requests on loopback, and returns what was asked.
fn serve(listener: TcpListener) -> Vec<String> {
    let answer = |stream: std::io::Result<std::net::TcpStream>| {
        let mut stream = stream.unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        // A body that ends before its stated length is a broken download.
        let length = CSV.len() + usize::from(request.contains("broken"));
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{CSV}")
            .unwrap();
        request
    };
    listener.incoming().take(3).map(answer).collect()
}

#[test]
fn a_url_is_fetched_once_and_only_the_hub_gets_the_token() {
    let lab = Lab::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(|| serve(listener));
    let preview = |source: &str| {
        let mut command = lab.command(&format!("preview {source} --format json"));
        command
            .env("COTLAKE_CACHE", lab.path("cache"))
            .env("HF_ENDPOINT", &address)
            .env("HF_TOKEN", "made-up");
        command.env("NO_PROXY", "127.0.0.1").output().unwrap()
    };
    let sources = [format!("{address}/sums.csv?raw=1"), "hf://datasets/owner/name@v2/data/sums.csv".into()];
    for source in sources.iter().chain(&sources) {
        let rows = json_lines(&String::from_utf8(preview(source).stdout).unwrap());
        assert_eq!(column(&rows, "dataset"), json!(["sums", "sums"]));
    }
    assert_refusal(preview(&format!("{address}/broken.csv")), &["cannot fetch", "broken.csv"]);
    let requests = server.join().unwrap();
    assert!(!requests[0].contains("made-up"));
    assert!(
        requests[1].starts_with("GET /datasets/owner/name/resolve/v2/data/sums.csv")
            && requests[1].contains("Bearer made-up")
    );
    assert_eq!(lab.files("cache/inputs").len(), 2);
}
