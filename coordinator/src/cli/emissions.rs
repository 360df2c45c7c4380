//! Energy by job and phase, in the columns of CodeCarbon's `emissions.csv`.

use serde::Serialize;
use time::OffsetDateTime;

use crate::results::{JOULES_PER_KWH, JobResults, PhaseEnergy, Results, co2_kg};
use crate::table::spreadsheet_text as text;

/// CodeCarbon 2.3's columns in its order and units, then our own. What is not known is empty.
#[derive(Default, Serialize)]
struct Row {
    timestamp: String,
    project_name: String,
    run_id: String,
    duration: Option<f64>,
    emissions: Option<f64>,
    emissions_rate: Option<f64>,
    cpu_power: Option<f64>,
    gpu_power: Option<f64>,
    ram_power: (),
    cpu_energy: Option<f64>,
    gpu_energy: Option<f64>,
    ram_energy: (),
    energy_consumed: Option<f64>,
    country_name: (),
    country_iso_code: (),
    region: (),
    cloud_provider: (),
    cloud_region: (),
    os: (),
    python_version: (),
    codecarbon_version: (),
    cpu_count: (),
    cpu_model: Option<String>,
    gpu_count: Option<usize>,
    gpu_model: Option<String>,
    longitude: (),
    latitude: (),
    ram_total_size: (),
    tracking_mode: &'static str,
    on_cloud: (),
    pue: f64,
    test_set: Option<String>,
    phase: String,
    energy_source: String,
    energy_method: String,
    idle_energy: Option<f64>,
    caveat: Option<String>,
}

/// Writes the file, and returns how many rows it has. It is empty if no job has run.
pub(super) fn write(
    results: &Results,
    jobs: impl Iterator<Item = anyhow::Result<JobResults>>,
    out: impl std::io::Write,
) -> anyhow::Result<usize> {
    let (mut writer, mut count) = (csv::Writer::from_writer(out), 0);
    let mut write = |row: Row| {
        count += 1;
        writer.serialize(row).map_err(|error| match error.into_kind() {
            // The caller must be able to tell a reader that has left from a full disk.
            csv::ErrorKind::Io(error) => anyhow::Error::from(error),
            other => anyhow::anyhow!("{other:?}"),
        })
    };
    for job in jobs {
        rows(results, &job?)?.into_iter().try_for_each(&mut write)?;
    }
    for (source, &joules) in &results.extraction_joules {
        let (phase, fault, source) =
            ("extract".into(), results.extraction_caveats.get(source).cloned(), source.clone());
        let part = PhaseEnergy { phase, source, fault, joules: Some(joules), ..PhaseEnergy::default() };
        write(Row { cpu_model: None, ..Row::untimed(results, &results.name, &part)? })?;
    }
    writer.flush()?;
    Ok(count)
}

/// The files of one job: its training, then its tests.
pub(super) fn of_job(results: &Results, job: &JobResults) -> anyhow::Result<[Vec<u8>; 2]> {
    let [mut training, mut tests] = [(); 2].map(|()| csv::Writer::from_writer(Vec::new()));
    for row in rows(results, job)? {
        let file = if row.test_set.is_none() { &mut training } else { &mut tests };
        file.serialize(row)?;
    }
    Ok([training.into_inner()?, tests.into_inner()?])
}

fn rows(results: &Results, job: &JobResults) -> anyhow::Result<Vec<Row>> {
    let timed =
        job.energy.iter().flat_map(|energy| &energy.phases).map(|part| Row::of(results, &job.id, part));
    timed.chain(single_network_inference(job).map(|part| Row::untimed(results, &job.id, &part))).collect()
}

/// What EW-PSDS rests on. A test set's `infer` phase ran both networks, on cached features and embeddings.
fn single_network_inference(job: &JobResults) -> impl Iterator<Item = PhaseEnergy> {
    let tests =
        job.inference.iter().flat_map(|inference| job.tests.iter().map(move |test| (inference, test)));
    tests.map(|(inference, (name, test))| PhaseEnergy {
        test_set: Some(name.clone()),
        phase: "inference".into(),
        source: inference.source.clone(),
        method: inference.method.clone(),
        device: inference.device.clone(),
        gpu: inference.source == "nvml",
        devices: 1,
        joules: test.inference_joules,
        fault: (test.inference_joules.is_none() && !inference.disturbed)
            .then(|| "the meter gave no reading".into()),
        disturbed: inference.disturbed,
        ..PhaseEnergy::default()
    })
}

impl Row {
    /// For energy that is not of one stretch of time.
    fn untimed(results: &Results, run: &str, part: &PhaseEnergy) -> anyhow::Result<Self> {
        Ok(Self { timestamp: String::new(), duration: None, ..Self::of(results, run, part)? })
    }

    fn of(results: &Results, run: &str, part: &PhaseEnergy) -> anyhow::Result<Self> {
        let began = OffsetDateTime::from_unix_timestamp((part.started_at / 1000) as i64)?;
        let (hour, minute, second) = began.to_hms();
        let joules = part.own_joules();
        let per_second = |amount: Option<f64>| Some(amount? / part.seconds).filter(|rate| rate.is_finite());
        let kwh = |joules: Option<f64>| Some(joules? / JOULES_PER_KWH);
        let (on_gpu, on_cpu) = if part.source == "nvml" { (joules, None) } else { (None, joules) };
        let emissions = joules.and_then(|joules| co2_kg(joules, results.grams_co2_per_kwh));
        let caveat = part.fault.as_deref().or(part.disturbed.then_some("another process used the device"));
        Ok(Self {
            timestamp: format!("{}T{hour:02}:{minute:02}:{second:02}", began.date()),
            project_name: text(&results.name),
            run_id: text(run),
            duration: Some(part.seconds),
            emissions,
            emissions_rate: per_second(emissions),
            cpu_power: per_second(on_cpu),
            gpu_power: per_second(on_gpu),
            cpu_energy: kwh(on_cpu),
            gpu_energy: kwh(on_gpu),
            energy_consumed: kwh(joules),
            cpu_model: (!part.gpu).then(|| text(&part.device)),
            gpu_count: part.gpu.then_some(part.devices),
            gpu_model: part.gpu.then(|| text(&format!("{} x {}", part.devices, part.device))),
            tracking_mode: if part.source == "estimated" { "process" } else { "machine" },
            pue: 1.0,
            test_set: part.test_set.as_deref().map(text),
            phase: part.phase.clone(),
            energy_source: part.source.clone(),
            energy_method: part.method.clone(),
            idle_energy: kwh(part.idle_joules),
            caveat: caveat.map(text),
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use sedcoord_proto::device::Kind::Cpu;
    use sedcoord_proto::failure::Kind;
    use sedcoord_proto::{Energy, Phase};

    use super::*;
    use crate::testing::{Lab, energy, failure};

    fn file_of(lab: &Lab) -> String {
        let (mut lines, mut file) = (lab.result_lines("a", None), Vec::new());
        write(&lines.summary().unwrap(), lines, &mut file).unwrap();
        String::from_utf8(file).unwrap()
    }

    #[test]
    fn a_doubtful_extraction_is_no_figure() {
        let endings =
            [(false, false, ",1.0,"), (true, false, "a meter failed"), (false, true, "another process")];
        for (incomplete, disturbed, words) in endings {
            let mut lab = Lab::with_gpu();
            lab.submit("a", "search.budget_kwh = 9");
            lab.run_until("train");
            let used = Energy { incomplete, disturbed, ..energy(&[(Phase::Extract, 7.2e6)]) };
            lab.end("train", failure(Kind::Job), used);
            lab.restart();
            let (results, file) = (lab.summary("a"), file_of(&lab));
            let row = file.lines().last().unwrap();
            assert!(row.contains(",extract,") && row.contains(words), "{row}");
            assert_eq!(row.contains(",2.0,"), !incomplete && !disturbed, "{row}");
            assert_eq!(results.warnings.concat().contains("`budget_kwh`"), incomplete);
        }
    }

    #[test]
    fn a_formula_stays_text_and_an_unknown_stays_empty() {
        let mut lab = Lab::default();
        lab.join("w", Cpu, "=1+1,\n\"x\"");
        lab.submit("a", "");
        lab.run();
        let file = file_of(&lab);
        let inference = file.lines().last().unwrap();
        assert!(
            inference.starts_with(",a,a-default-t1-s42,,") && inference.contains(",dev_test,inference,"),
            "{inference}"
        );
        let row = file.lines().nth(2).unwrap();
        assert!(row.starts_with("1970-01-01T00:00:00,a,a-default-t1-s42,0.0,,,,,,0.0000277"), "{row}");
        assert!(
            row.contains(r#","'=1+1, ""x""","#) && row.ends_with("process,,1.0,,train,estimated,cpu time,,"),
            "{row}"
        );
    }
}
