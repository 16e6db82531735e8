//! The figures of one collective, type and mode, and their table.

use serde::Serialize;
use tiercoll::text::{size, table};

use crate::measure::{Case, Contender, Job, Mode};

/// One contender at one size.
#[derive(Serialize)]
pub struct Row {
    collective: &'static str,
    mode: Mode,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    element: Option<&'static str>,
    pub bytes: usize,
    pub contender: String,
    algorithm: &'static str,
    pub microseconds: f64,
    /// In 10⁹ bytes a second.
    bandwidth: f64,
    bus_bandwidth: f64,
    /// The share of the call's time that computation hid.
    #[serde(skip_serializing_if = "Option::is_none")]
    overlap: Option<f64>,
}

impl Row {
    /// `exposed` is the time that remained when the program computed for as long as the call takes.
    pub fn new(
        job: &Job,
        case: Case,
        mode: Mode,
        contender: Contender,
        seconds: f64,
        exposed: Option<f64>,
    ) -> Self {
        let plan = match contender {
            Contender::Rules => job.team.plan(&case.query()).ok().copied(),
            Contender::Forced(plan) => Some(plan),
            Contender::Host => None,
        };
        let ranks = job.team.shape().ranks;
        Self {
            collective: case.collective.name(),
            mode,
            element: case.collective.reduces().then_some(case.element.name()),
            bytes: case.bytes,
            contender: contender.name(),
            algorithm: plan.map_or("host", |plan| plan.algorithm.info().name),
            microseconds: seconds * 1e6,
            bandwidth: case.extent(ranks) as f64 / seconds / 1e9,
            bus_bandwidth: case.bus_bytes(ranks) / seconds / 1e9,
            overlap: exposed.map(|exposed| (1.0 - exposed / seconds).clamp(0.0, 1.0)),
        }
    }
}

pub struct Series {
    pub title: String,
    pub sizes: Vec<usize>,
    /// The names of the contenders, the rules' choice first.
    pub contenders: Vec<String>,
    pub rows: Vec<Row>,
}

impl Series {
    pub fn new(cases: &[Case], mode: Mode, contenders: &[Contender], rows: Vec<Row>) -> Self {
        let Case { collective, element, op, .. } = cases[0];
        let what = if collective.reduces() { format!(", {op} of {element}") } else { String::new() };
        let how = match mode {
            Mode::Blocking => "",
            Mode::Nonblocking => ", non-blocking",
            Mode::Persistent => ", persistent",
        };
        let sizes = cases.iter().map(|case| case.bytes).collect();
        let contenders = contenders.iter().map(|contender| contender.name()).collect();
        Self { title: format!("{collective}{what}{how}"), sizes, contenders, rows }
    }

    fn find(&self, contender: &str, bytes: usize) -> Option<&Row> {
        self.rows.iter().find(|row| row.contender == contender && row.bytes == bytes)
    }

    pub fn table(&self) -> String {
        let mut headings: Vec<String> =
            [">size", "algorithm", ">µs", ">GB/s", ">bus GB/s", ">overlap"].map(String::from).into();
        for other in &self.contenders[1..] {
            headings.extend([format!(">{other} µs"), ">ratio".into(), ">overlap".into()]);
        }
        let number = |value: Option<f64>| value.map(|value| format!("{value:.2}")).unwrap_or_default();
        let percent = |row: Option<&Row>| Some(format!("{:.0}%", row?.overlap? * 100.0));
        let line = |&bytes: &usize| {
            let ours = self.find(&self.contenders[0], bytes);
            let speeds = ours.filter(|_| bytes > 0);
            let mut cells = vec![
                if bytes > 0 { size(bytes) } else { String::new() },
                ours.map_or("host", |row| row.algorithm).into(),
                number(ours.map(|row| row.microseconds)),
                number(speeds.map(|row| row.bandwidth)),
                number(speeds.map(|row| row.bus_bandwidth)),
                percent(ours).unwrap_or_default(),
            ];
            for theirs in self.contenders[1..].iter().map(|other| self.find(other, bytes)) {
                let ratio = theirs.zip(ours).map(|(theirs, ours)| theirs.microseconds / ours.microseconds);
                let ratio = ratio.map(|ratio| format!("{ratio:.2}x")).unwrap_or_default();
                cells.extend([
                    number(theirs.map(|row| row.microseconds)),
                    ratio,
                    percent(theirs).unwrap_or_default(),
                ]);
            }
            cells
        };
        let mut text =
            table(&headings.iter().map(String::as_str).collect::<Vec<_>>(), self.sizes.iter().map(line));
        for absent in
            self.contenders.iter().filter(|name| self.rows.iter().all(|row| row.contender != **name))
        {
            text += &format!("  {absent} does not serve this call on these ranks.\n");
        }
        text
    }

    /// The verdict on cliffs in the rules' choice.
    pub fn cliffs(&self) -> String {
        let ours = || self.rows.iter().filter(|row| row.contender == self.contenders[0]);
        let times: Vec<(usize, f64)> = ours().map(|row| (row.bytes, row.microseconds)).collect();
        crate::cliffs::verdict(ours().next().map_or("", |row| row.collective), &times)
    }
}
