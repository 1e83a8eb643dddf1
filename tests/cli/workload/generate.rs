use super::*;

#[test]
fn a_generated_log_has_the_mix_and_the_order_of_the_real_one() {
    let shop = Shop::new(100);
    let report = json(&mut shop.generate("--count 10000 --out new.log --json"));

    let totals = inspect(&shop.path("new.log"));
    assert_eq!(
        (number(&totals, "/events"), number(&totals, "/unparsed")),
        (10_000.0, 0.0)
    );
    let generated = shares(&shop.path("new.log"));
    for (template, share) in shares(&shop.path("access.log")) {
        assert_near(generated[&template], share, 0.04);
    }
    let figure = |pointer| number(&report["fidelity"], pointer);
    assert!(
        figure("/model/pair_divergence") < 0.1 * figure("/frequency/pair_divergence"),
        "{report}"
    );
    assert!(
        figure("/perplexity") < 0.9 * figure("/markov_perplexity"),
        "{report}"
    );
    assert_near(
        figure("/model/burstiness"),
        figure("/replay/burstiness"),
        0.15,
    );

    let log = std::fs::read_to_string(shop.path("new.log")).unwrap();
    let mut visits: HashMap<&str, Vec<&str>> = HashMap::new();
    for line in log.lines() {
        let words: Vec<&str> = line.split([' ', '?']).collect();
        visits.entry(words[0]).or_default().push(words[6]);
    }
    let real: [&[&str]; 3] = [
        &["/", "/cart", "/help"],
        &["/search", "/cart", "/checkout"],
        &["/search"],
    ];
    let faithful = visits.values().filter(|visit| real.contains(&&visit[..]));
    assert!(faithful.count() > visits.len() * 9 / 10);
}

#[test]
fn a_page_is_followed_by_its_own_image() {
    let directory = tempfile::tempdir().unwrap();
    let (log, mut rng) = (
        directory.path().join("access.log"),
        fastrand::Rng::with_seed(1),
    );
    let visit = |client: u32| {
        let item = rng.u8(1..6);
        let requests = [
            format!("GET /items/{item}"),
            format!("GET /photos/{item}.jpg"),
        ];
        requests.map(|request| access_line((client / 5).into(), client, &request))
    };
    std::fs::write(&log, (0..500).flat_map(visit).collect::<String>()).unwrap();

    let generated = stdout(&mut generate(&log, "--count 2000"));
    let mut items: HashMap<&str, Vec<char>> = HashMap::new();
    for words in generated
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
    {
        items
            .entry(words[0])
            .or_default()
            .extend(words[6].chars().find(char::is_ascii_digit));
    }
    let matching = items
        .values()
        .filter(|items| matches!(items[..], [page, photo] if page == photo));
    assert!(matching.count() > items.len() * 9 / 10);
}

#[test]
fn the_seed_decides_the_workload() {
    let shop = Shop::new(20);
    let run = |seed| stdout(&mut shop.generate(&format!("--count 200 --seed {seed}")));
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(8));
}

#[test]
fn scale_and_duration_set_the_rate() {
    let shop = Shop::new(60);
    let report = json(&mut shop.generate("--duration 2m --scale 2.5 --out new.log --json"));
    let today = shop.searches_per_second + shop.others_per_second;
    assert_near(number(&report, "/requests"), 120.0 * 2.5 * today, 0.03);
    let totals = inspect(&shop.path("new.log"));
    let time = |key: &str| {
        totals[key]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    assert!(
        (119..=120).contains(&(time("last") - time("first"))),
        "{totals}"
    );
}

#[test]
fn both_presets_start_with_the_seed_sequence() {
    let shop = Shop::new(20);
    for preset in ["default", "published"] {
        let flags = format!(
            "--count 300 --effort 0.02 --temperature 0.5 --preset {preset} --start-with /help"
        );
        let log = stdout(
            tailcast()
                .args(["generate", "--log"])
                .arg(shop.path("access.log"))
                .args(flags.split(' ')),
        );
        assert_eq!(log.lines().count(), 300);
        assert!(
            log.lines().next().unwrap().contains("GET /help"),
            "{preset}"
        );
    }
}

#[test]
fn a_script_holds_writes_only_when_asked() {
    let shop = Shop::new(20);
    let reads = stdout(&mut shop.generate("--count 300 --output k6"));
    assert_eq!(reads.matches(r#","GET","/"#).count(), 300);
    assert!(!reads.contains("POST"));
    assert!(
        stdout(&mut shop.generate("--count 300 --output k6 --writes"))
            .contains(r#""POST","/checkout""#)
    );
}

#[test]
fn query_logs_give_logs_of_their_own_kind_and_sql() {
    let directory = tempfile::tempdir().unwrap();
    let (mut slow, mut general) = (String::new(), String::new());
    for number in 0..300 {
        let (time, thread) = (START + number / 30, number / 3);
        let statement = match number % 3 {
            0 => format!("SELECT name\nFROM items WHERE id = {number}"),
            1 => format!("SELECT * FROM carts WHERE owner = 'a;{number}'"),
            _ => format!("UPDATE items SET stock = stock - 1 WHERE id = {number}"),
        };
        writeln!(
            slow,
            "# User@Host: shop[shop] @ localhost []\n# Thread_id: {thread}  Schema: shop  QC_hit: No\n\
             # Query_time: 0.000200  Lock_time: 0.000000  Rows_sent: 1  Rows_examined: 1\n\
             SET timestamp={time};\n{statement};"
        )
        .unwrap();
        let stamp = jiff::Timestamp::from_second(time)
            .unwrap()
            .strftime("%Y-%m-%dT%H:%M:%S.250000Z");
        writeln!(general, "{stamp}\t{thread:5} Query\t{statement}").unwrap();
    }
    for (name, text) in [("slow.log", slow), ("general.log", general)] {
        let (log, new) = (
            directory.path().join(name),
            directory.path().join("new.log"),
        );
        std::fs::write(&log, text).unwrap();
        stdout(&mut generate(&log, "--count 900 --out new.log"));
        let (before, after) = (inspect(&log), inspect(&new));
        assert_eq!(
            (&after["format"], &after["templates"]),
            (&before["format"], &before["templates"])
        );
        assert_eq!(
            (number(&after, "/events"), number(&after, "/unparsed")),
            (900.0, 0.0)
        );

        let sql = stdout(&mut generate(&log, "--count 100 --output sql"));
        assert_eq!(
            sql.lines()
                .filter(|line| line.starts_with("SELECT") && line.ends_with(';'))
                .count(),
            100
        );
        assert_eq!(sql.lines().count(), 100);
        assert!(failure(&mut generate(&log, "--output k6"), 1).contains("--output sql"));
    }
}

#[test]
fn generate_refuses_what_it_cannot_do_and_says_why() {
    let shop = Shop::new(20);
    for (flags, status, cause) in [
        ("--count 5 --duration 1m", 2, "cannot be used with"),
        ("--duration soon", 2, "such as 90s"),
        ("--scale 0", 2, "from 0.001"),
        ("--output sql", 1, "needs a query log"),
        ("--start-with /hlep", 1, "GET /help"),
        ("--out ./access.log", 1, "it is an input"),
    ] {
        let message = failure(&mut shop.generate(flags), status);
        assert!(message.contains(cause), "{flags}: {message}");
    }
    std::fs::write(shop.path("short.log"), access_line(0, 1, "GET /")).unwrap();
    assert!(
        failure(&mut generate(&shop.path("short.log"), ""), 1).contains("at least 20 requests")
    );
}

#[test]
fn generate_counts_the_lines_that_it_could_not_read() {
    let shop = Shop::new(20);
    let log = std::fs::read_to_string(shop.path("access.log")).unwrap();
    std::fs::write(shop.path("access.log"), log + "no request\n").unwrap();
    let messages = shop.generate("--count 5").output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&messages).contains("left out 1 unparsed"));
}
