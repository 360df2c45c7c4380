//! A sweep's report, as a browser shows it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use sedcoord_services::Service;
use sedcoord_tests::{Home, json, number, succeeded};
use serde_json::{Value, json};

const MARKUP: &str = "<img src=x onerror=alert(1)></table>";

/// What a reader sees: only the chosen network's tables and plots.
const SURVEY: &str = r#"
    const shown = selector => [...document.querySelectorAll(selector)].filter(each => each.checkVisibility());
    const sticksOut = mark => {
        const [inner, outer] = [mark, mark.closest("svg")].map(each => each.getBoundingClientRect());
        return inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
    };
    return {
        scores: shown(".scores tbody tr").map(row => [...row.cells].map(cell => cell.innerText)),
        classes: shown(".classes tbody th").map(cell => cell.textContent),
        plots: shown("figure > svg").map(plot => plot.querySelectorAll("polyline, circle").length),
        fronts: shown("circle.leading").length,
        bars: shown(".bar span").length,
        clipped: shown("figure > svg :is(text, circle, polyline)").filter(sticksOut).map(each => each.outerHTML),
        foreign: document.querySelectorAll("img, script").length + performance.getEntriesByType("resource").length,
        overflows: document.documentElement.scrollWidth > innerWidth,
    };"#;

/// Headless Chromium, through WebDriver.
struct Browser {
    session: String,
    _driver: Service,
}

fn post(url: &str, body: Value) -> Value {
    let agent: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let answer = json(&agent.post(url).send(body.to_string()).unwrap().body_mut().read_to_string().unwrap());
    assert!(answer["value"].get("error").is_none(), "{answer}");
    answer["value"].clone()
}

impl Browser {
    fn start(home: &Home) -> Browser {
        let mut driver = Service::start(Command::new("chromedriver").arg("--port=0"));
        let port =
            |log: String| Some(log.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned());
        driver.wait_until(|driver| port(driver.log()).is_some());
        let address = format!("127.0.0.1:{}", port(driver.log()).unwrap());
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --remote-debugging-pipe";
        let mut arguments = Vec::from_iter(flags.split(' ').map(String::from));
        arguments.push(format!("--user-data-dir={}", home.path("profile").display()));
        // Chromium's sandbox refuses root.
        arguments.extend((home.path("").metadata().unwrap().uid() == 0).then(|| "--no-sandbox".into()));
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}}}});
        let session = post(&format!("http://{address}/session"), wanted)["sessionId"].take();
        Browser {
            session: format!("http://{address}/session/{}", session.as_str().unwrap()),
            _driver: driver,
        }
    }

    fn ask(&self, command: &str, body: Value) -> Value {
        post(&format!("{}/{command}", self.session), body)
    }

    fn survey(&self, width: u32) -> Value {
        self.ask("window/rect", json!({"width": width, "height": 900}));
        self.ask("execute/sync", json!({"script": SURVEY, "args": []}))
    }
}

#[test]
fn the_report_shows_the_results_and_keeps_text_as_text_needs_chromium() {
    let home = Home::with_sounds();
    let head = format!("seeds = [1, 2]\ndata.merge = {{ '{MARKUP}' = ['Horn'] }}\n");
    home.write_sweep("page", &head, "epochs = 1\n[space]\n'model.gru_hidden' = [8, 16]\n");
    let results = json(&succeeded(home.coord("run page.toml --state state --json")));
    succeeded(home.coord("report page --state state --out page.html"));
    fs::remove_dir_all(home.path("state")).unwrap();

    let browser = Browser::start(&home);
    browser.ask("url", json!({"url": format!("file://{}", home.path("page.html").display())}));
    let mut widest = 0f64;
    for (network, width) in [("student", 1280), ("teacher", 500)] {
        let switch = browser
            .ask("element", json!({"using": "css selector", "value": format!("label:has(#{network})")}));
        let switch = switch.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        browser.ask(&format!("element/{switch}/click"), json!({}));
        let seen = browser.survey(width);
        assert!(seen["foreign"] == 0 && seen["overflows"] == false && seen["clipped"] == json!([]), "{seen}");
        // The front's line and two dots, a PSD-ROC for each trial, and a training curve for each job.
        assert_eq!((&seen["plots"], &seen["bars"]), (&json!([3, 3, 2, 2, 4, 4]), &json!(12)));
        assert!(number(&seen["fronts"]) >= 2.0 && seen["classes"][0] == MARKUP, "{seen}");
        for row in 0..2 {
            let cells = Vec::from_iter((3..5).map(|cell| seen["scores"][row][cell].as_str().unwrap().trim()));
            let psds = number(&results["summary"][row]["tests"]["dev_test"][network]["psds1"]["mean"]);
            let [low, high] =
                <[&str; 2]>::from(cells[1].split_once('–').unwrap()).map(|end| end.parse::<f64>().unwrap());
            assert!((cells[0].parse::<f64>().unwrap() - psds).abs() < 6e-4, "{cells:?}, {psds}");
            assert!((low - 6e-4..=high + 6e-4).contains(&psds), "{cells:?}, {psds}");
            widest = widest.max(high - low);
        }
    }
    assert!(widest > 0.0);
}
