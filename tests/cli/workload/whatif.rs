use super::*;

#[test]
fn whatif_prices_another_scale_and_mix() {
    let shop = Shop::new(200);
    let answer = json(&mut shop.whatif("--scale 2 --boost /search*=3 --nodes 2 --json"));
    let work = shop.work(6.0, 2.0);
    let [p10, p50, p90] =
        ["/cpu/p10", "/cpu/p50", "/cpu/p90"].map(|pointer| number(&answer, pointer));
    assert_near(p50, 2.0 * 0.05 + work, 0.03);
    assert!(p10 < p50 && p50 < p90 && p90 < 1.2 * p50, "{answer}");
    assert_near(number(&answer, "/latency/p50"), 0.01, 0.2);

    let saturation = number(&answer, "/capacity/saturates_at/mean");
    assert_near(saturation, 2.0 * 2.0 * (2.0 - 0.05) / work, 0.04);
    assert!(
        (0.6 * saturation..saturation).contains(&number(&answer, "/capacity/saturates_at/busy"))
    );
    assert_near(
        number(&answer, "/costliest/0/cores"),
        shop.work(6.0, 0.0),
        0.15,
    );
}

#[test]
fn demand_may_exceed_capacity_and_is_then_called_an_extrapolation() {
    let shop = Shop::new(200);
    let answer = json(&mut shop.whatif("--scale 60 --target-utilisation 50% --json"));
    let work = shop.work(60.0, 60.0);
    assert_near(number(&answer, "/cpu/p50"), 0.05 + work, 0.03);
    assert_eq!(
        number(&answer, "/capacity/nodes_needed/mean"),
        (work / (1.0 - 0.05)).ceil()
    );
    assert_eq!(number(&answer, "/capacity/overloaded_time"), 1.0);

    let line = |flags, figure| {
        let table = stdout(&mut shop.whatif(flags));
        table
            .lines()
            .find(|line| line.starts_with(figure))
            .unwrap()
            .to_owned()
    };
    assert!(line("--scale 60", "mean latency").ends_with("outside what was seen"));
    assert!(line("--scale 1", "mean latency").ends_with("within what was seen"));
}

#[test]
fn a_cost_that_the_input_leaves_open_widens_the_range() {
    // Every `/help` comes with a `/`, so no fit can tell which of them takes the CPU.
    let shop = Shop::new(100);
    let [apart, together] =
        ["--boost /help=20", "--scale 20"].map(|flags| json(shop.whatif(flags).arg("--json")));
    assert!(
        apart["caveats"].to_string().contains("vary too little"),
        "{apart}"
    );
    assert!(
        !together["caveats"].to_string().contains("vary too little"),
        "{together}"
    );
    let truth = 0.05 + shop.work(1.0, 1.0) + 19.0 * 3.0 * 0.002;
    assert!(
        (number(&apart, "/cpu/p10")..number(&apart, "/cpu/p90")).contains(&truth),
        "{apart}"
    );
}

#[test]
fn the_chained_models_agree_with_the_inputs_own_windows() {
    let shop = Shop::new(130);
    for flags in ["--chained", "--preset published"] {
        let answer = json(&mut shop.whatif(&format!("--scale 3 --json {flags}")));
        assert_near(
            number(&answer, "/cpu/p50"),
            0.05 + shop.work(3.0, 3.0),
            0.12,
        );
    }
}

#[test]
fn a_boost_that_matches_nothing_suggests_near_templates() {
    let message = failure(&mut Shop::new(30).whatif("--boost /chekout*=5"), 1);
    assert!(
        message.contains("nearest are:\n  POST /checkout"),
        "{message}"
    );
}

#[test]
fn whatif_says_what_its_input_cannot_tell() {
    let shop = Shop::new(30);
    let short = json(&mut shop.whatif("--scale 2 --json"));
    assert!(short["cpu"].is_object() && short["latency"].is_null());
    assert!(short["notes"].to_string().contains("at least 120 windows"));

    let no_cpu = json(
        tailcast()
            .args(["whatif", "--json", "--log"])
            .arg(shop.path("access.log")),
    );
    assert!(no_cpu["cpu"].is_null() && no_cpu["notes"].to_string().contains("--metrics"));
    let message = failure(
        tailcast()
            .args(["whatif", "--series"])
            .arg(shop.path("cpu.csv")),
        1,
    );
    assert!(message.contains("give --log"), "{message}");
}

#[test]
fn whatif_goes_on_without_the_figures_that_it_cannot_learn() {
    let shop = Shop::new(130);
    let saturated = (0..130).map(|second| format!("{},2\n", START + second));
    std::fs::write(
        shop.path("cpu.csv"),
        format!("timestamp,cpu\n{}", String::from_iter(saturated)),
    )
    .unwrap();
    let answer = json(&mut shop.whatif("--scale 2 --json"));
    assert!(
        answer["cpu"].is_null() && answer["latency"].is_object(),
        "{answer}"
    );
    let notes = answer["notes"].to_string();
    assert!(
        notes.contains("below capacity") && notes.contains("--effort"),
        "{notes}"
    );

    let instant = (0..130).map(|second| {
        let line = access_line(second, 1, "GET /");
        format!("{}\" 0.000 0.000\n", line.rsplit_once('"').unwrap().0)
    });
    std::fs::write(shop.path("access.log"), String::from_iter(instant)).unwrap();
    let answer = json(&mut shop.whatif("--scale 2 --json"));
    assert!(
        answer["latency"].is_null() && answer["latency_p99"].is_null(),
        "{answer}"
    );
    assert!(
        answer["notes"].to_string().contains("latency of 0"),
        "{answer}"
    );
}

#[test]
fn the_report_shows_a_pattern_as_text() {
    let shop = Shop::new(30);
    let log = std::fs::read_to_string(shop.path("access.log")).unwrap();
    std::fs::write(shop.path("access.log"), log.replace("/help", "/<i>")).unwrap();
    stdout(&mut shop.whatif("--route /<i> --boost /<i>=2 --report page.html"));
    let page = std::fs::read_to_string(shop.path("page.html")).unwrap();
    assert!(page.contains("with /&lt;i&gt; at 2") && page.contains("<svg"));
    assert!(!page.contains("/<i>"));
}
