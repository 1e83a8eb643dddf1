//! What the aggregator keeps, judged by its bytes. Each private name here has `zqann` in it.

use std::fmt::Write as _;
use std::fs;

use tailcast::daemon::now;
use tailcast::store::batch::Batch;
use tailcast::types::{Template, TemplateCount};

use crate::support::fleet::{Link, Site, Traffic, Uploader, seal};
use crate::support::{eventually, failure, json, repository};

const FORMAT: &str = "--format $msec|$host|$status|$request_uri";

/// History's blocks, as they lie in `history.db`.
fn blocks(site: &Site) -> Vec<Vec<u8>> {
    let history = rusqlite::Connection::open(site.path("state/history.db")).unwrap();
    let sql = "SELECT sealed FROM batches UNION ALL SELECT sealed FROM windows";
    let mut select = history.prepare(sql).unwrap();
    let rows = select.query_map([], |row| row.get(0)).unwrap();
    rows.map(Result::unwrap).collect()
}

fn requests(site: &Site) -> u64 {
    let batches = blocks(site)
        .into_iter()
        .map(|sealed| Batch::open(&sealed).unwrap());
    batches
        .flat_map(|batch| batch.windows)
        .map(|window| window.requests())
        .sum()
}

/// Every file of the aggregator's, with what each zstd frame in it unpacks to, in lower case.
fn stored_text(site: &Site) -> String {
    let paths = site
        .path("state")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut parts: Vec<_> = paths.filter_map(|path| fs::read(path).ok()).collect();
    // A frame that spans pages is whole only in its row, and a deleted one only in the file.
    parts.extend(blocks(site));
    let mut text = String::new();
    for bytes in parts {
        text += &String::from_utf8_lossy(&bytes);
        for at in memchr::memmem::find_iter(&bytes, b"\x28\xB5\x2F\xFD") {
            let mut unpacked = Vec::new();
            let frame = zstd::Decoder::new(&bytes[at..]).unwrap();
            std::io::copy(&mut frame.single_frame(), &mut unpacked).ok();
            text += &String::from_utf8_lossy(&unpacked);
        }
    }
    text.to_lowercase()
}

#[track_caller]
fn assert_holds(site: &Site, present: &[&str], absent: &[&str]) {
    let text = stored_text(site);
    for wanted in present {
        assert!(text.contains(wanted), "{wanted} is not stored");
    }
    for private in absent {
        assert!(!text.contains(private), "{private} is stored");
    }
}

#[test]
fn no_planted_name_is_stored_whether_one_client_asks_or_thousands() {
    let site = Site::new("training = { first_seconds = 120, effort = 0.01, nice = 0 }");
    let _aggregator = site.start("");
    let shapes = [
        "/users/zqann.smith/feed",
        "/webhook/k3zqannp",
        "/s/zqann7x",
        "/keys/AKIAZQANNDNN7EXAMPLE",
        "/zqanncorp/invoices",
        "/blog/zqann-has-left-the-firm",
        "/share/Zqann_Smith:notes.txt",
        "/wiki/%D0%AFzqann",
        "/find?zqann=1&q=zqann",
        "/api.php?action=zqann",
        "/?rest_route=/users/zqann",
    ];
    let (mut log, mut rng) = (String::new(), fastrand::Rng::with_seed(1));
    let now = jiff::Timestamp::now().as_second();
    for second in now - 200..now {
        for shape in shapes {
            for (start, letters) in [("", 'g'..='g'), ("/v1", 'g'..='h'), ("/v2", 'g'..='z')] {
                let tail = String::from_iter([(); 3].map(|()| rng.char(letters.clone())));
                let path = shape.replace("ann", &format!("ann{tail}"));
                for _ in 0..2 {
                    writeln!(log, "{second}|zqann.example|200|{start}{path}").unwrap();
                }
            }
        }
    }
    fs::write(site.path("web-1.log"), &log).unwrap();
    let mut slow = String::new();
    for statement in [
        "update people set note='O'Brien has zqann, says D'Arcy'",
        r"update people set home='C:\', pw='zqann#x'",
        "create user zqann@localhost",
        "select name from zqann.people",
    ] {
        let header = "# User@Host: zqann[zqann] @ localhost []\n# Query_time: 0.001";
        slow += &format!(
            "{header}\nuse zqann;\nSET timestamp={};\n{statement};\n",
            now - 9
        )
        .repeat(50);
    }
    fs::write(site.path("db-1.log"), slow).unwrap();

    let _web = Site::serve(&mut site.agent("web-1", &format!("{FORMAT} --split-by $host")));
    let _database = Site::serve(&mut site.agent("db-1", "--group database"));
    eventually("all is stored, and a model", 120, || {
        let has_model = site.models("list").to_string().contains("\"current\"");
        (has_model && requests(&site) == log.lines().count() as u64 + 200).then_some(())
    });
    let present = [
        "}/feed",
        "/v1/users/{#",
        "/v2/users/*/feed",
        "action={#",
        "}.people",
    ];
    assert_holds(&site, &present, &["zqann"]);
}

/// The fixture is the state of a 0.1.0 agent that could not reach its aggregator. It has counted 330
/// requests each for `/users/zqann.smith/feed` and `/find?zqannkey=1`, on the host `zqann.example`.
/// Its last windows are still open.
#[test]
fn an_upgraded_agent_sends_all_its_old_history_and_none_of_its_old_names() {
    let site = Site::new("");
    let _aggregator = site.start("");
    let fixture = fs::read(repository("tests/fixtures/agent-with-names-v1.db.zst")).unwrap();
    fs::create_dir(site.path("web-1")).unwrap();
    fs::write(
        site.path("web-1/agent.db"),
        zstd::decode_all(&fixture[..]).unwrap(),
    )
    .unwrap();
    let now = jiff::Timestamp::now().as_second();
    let lines = ["/users/zqann.smith/feed", "/find?zqannkey=1"];
    let lines = lines.map(|path| format!("{now}|zqann.example|200|{path}\n"));
    fs::write(site.path("web-1.log"), lines.concat()).unwrap();

    let _agent = Site::serve(&mut site.agent("web-1", &format!("{FORMAT} --split-by $host")));

    eventually("all is stored", 60, || {
        (requests(&site) == 662).then_some(())
    });
    // Without the saved routes, the two new requests would be masked.
    assert_holds(
        &site,
        &["}/feed", "/find?{#"],
        &["zqann", "/*/*/**", "/*?*"],
    );
}

/// Sends 200 seconds of history as a 0.1.0 agent would have, with these templates in each.
async fn leak(mut uploader: Uploader, templates: &[&str]) {
    let mut traffic = Traffic::new(1, 3, 20.0);
    let windows = (-200..0).map(|second| {
        let mut window = traffic.window(now().floor(1).plus_seconds(second), 1);
        window
            .templates
            .extend(templates.iter().map(|text| TemplateCount {
                template: Template::new(text),
                served: 1 + second.unsigned_abs() as u32 % 3,
                rejected: 0,
            }));
        window.sort_templates();
        window
    });
    let batch = seal(windows.collect());
    uploader.store(batch).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_admin_erases_names_and_a_node_from_history_and_models() {
    let site = Site::new("training = { first_seconds = 120, effort = 0.01, nice = 0 }");
    let _aggregator = site.start("");
    let leaked = [
        "GET /users/zqann/feed",
        "GET /zqours/feed",
        "select zqbob from t",
        "select zqcat from t",
    ];
    leak(
        Uploader::connect(&site.remote(None), "zqnode").await,
        &[&leaked[..], &["select zqown from t"]].concat(),
    )
    .await;
    let link = Link::open(&site.remote(None), "web-2").await.unwrap();
    link.live.publish(super::observing(0.5)).await;
    let current = || site.models("list")["groups"][0]["versions"][0]["version"].clone();
    let first = eventually("there is a model", 120, || {
        current().as_str().map(str::to_owned)
    });
    site.models(&format!("pin {first}"));
    leak(link.history.clone(), &leaked).await;
    let all = ["zqann", "zqours", "zqbob", "zqcat", "zqown", "zqnode"];
    let before = requests(&site);
    let erase = |flags: &str| site.run(&format!("erase --state-dir state --json {flags}"));

    let planned = json(&mut erase("--relabel --reveal zqours --dry-run"));
    assert!(planned["replacements"].to_string().contains(leaked[0]));
    assert_eq!(
        (&planned["blocks"], &planned["models"]),
        (&2.into(), &1.into())
    );
    assert!(failure(&mut erase("--containing z"), 1).contains("3 characters"));
    assert_holds(&site, &all, &[]);
    assert_eq!(current(), first);

    json(erase("--relabel --reveal zqours --containing ZQBOB --template").arg(leaked[3]));
    assert_holds(
        &site,
        &["/users/{#", "{erased}", "zqours", "zqown"],
        &["zqann", "zqbob", "zqcat"],
    );
    assert_eq!(requests(&site), before);
    let version = &site.models("list")["groups"][0]["versions"][0];
    assert!(version["version"] != first && version["stage"] == "pinned");

    assert_eq!(json(&mut erase("--node zqnode"))["series"], 1);
    assert_holds(&site, &["web-2", "zqours"], &["zqown", "zqnode"]);
    let mut uploader = Uploader::connect(&site.remote(None), "web-2").await;
    let file = uploader.fetch(current().as_str().unwrap()).await.unwrap();
    let model = tailcast::model::Model::from_bytes(&file).unwrap();
    assert!(model.vocabulary().contains(&Template::new(leaked[1])));
}
