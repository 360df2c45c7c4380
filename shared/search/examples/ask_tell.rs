//! Lets `scripts/bench_search.py` drive the sampler: `ask_tell SEED TRIALS KIND:LOW:HIGH…` prints a point on each
//! line and reads its score. After the last, it gives the time of a suggestion on standard error.

use std::error::Error;
use std::time::Instant;

use sedcoord_search::{Dimension, Outcome, Past, Space, suggest};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [seed, trials, axes @ ..] = &arguments[..] else {
        return Err("give SEED TRIALS KIND:LOW:HIGH…".into());
    };
    let space = Space::new(axes.iter().map(|axis| dimension(axis)).collect::<Result<_, _>>()?);
    let (seed, mut history) = (seed.parse()?, Vec::new());
    for _ in 0..trials.parse()? {
        let point = suggest(&space, seed, &history, |_| true).ok_or("every point has been tried")?;
        println!("{point:?}");
        let score = std::io::stdin().lines().next().ok_or("no score came")??.parse()?;
        history.push(Past { point, outcome: Outcome::Finished(score) });
    }
    let start = Instant::now();
    std::hint::black_box(suggest(&space, seed, &history, |_| true));
    eprintln!("{}", start.elapsed().as_secs_f64());
    Ok(())
}

fn dimension(axis: &str) -> Result<Dimension, Box<dyn Error>> {
    let [kind, low, high] = axis.split(':').collect::<Vec<_>>()[..] else { return Err(axis.into()) };
    Ok(match kind {
        "choice" => Dimension::Choice(high.parse::<usize>()? + 1),
        "integer" => Dimension::Integer { low: low.parse()?, high: high.parse()?, log: false },
        _ => Dimension::Real { low: low.parse()?, high: high.parse()?, log: kind == "log" },
    })
}
