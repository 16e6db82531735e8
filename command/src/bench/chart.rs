//! Latency by size as an SVG chart, with a panel for each series.

use plotters::coord::Shift;
use plotters::prelude::*;
use tiercoll::text::size;

use super::series::Series;
use crate::Outcome;

const PANEL: (u32, u32) = (480, 340);
/// The width that the title needs.
const NARROWEST: u32 = 960;
const TITLE: u32 = 44;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// Draws the series that have a size; a barrier has no curve.
pub fn draw(layout: &str, all: &[Series]) -> Outcome<String> {
    let drawn: Vec<&Series> =
        all.iter().filter(|series| series.rows.iter().any(|row| row.bytes > 0)).collect();
    if drawn.is_empty() {
        return Err("there is nothing to chart: no call with a size was timed".into());
    }
    let columns = if drawn.len() == 4 { 2 } else { drawn.len().min(3) };
    let rows = drawn.len().div_ceil(columns);
    let mut svg = String::new();
    let page = SVGBackend::with_string(
        &mut svg,
        (NARROWEST.max(PANEL.0 * columns as u32), PANEL.1 * rows as u32 + TITLE),
    );
    let page = page.into_drawing_area();
    page.fill(&WHITE)?;
    let body = page.margin(8, 0, 0, 0).titled(&format!("Latency of {layout}"), (FONT, 22))?;
    drawn
        .iter()
        .zip(body.split_evenly((rows, columns)))
        .try_for_each(|(series, area)| panel(&area, series))?;
    page.present()?;
    drop((body, page));
    Ok(svg)
}

fn panel(area: &DrawingArea<SVGBackend, Shift>, series: &Series) -> Outcome<()> {
    let times = || series.rows.iter().map(|row| row.microseconds.max(1e-3));
    let (fastest, slowest) = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
    let decades = 10f64.powf(fastest.log10().floor())..10f64.powf(slowest.log10().floor() + 1.0) * 1.001;
    let sizes = series.sizes[0] as f64 * 0.7..series.sizes[series.sizes.len() - 1] as f64 * 1.4;
    let mut chart = ChartBuilder::on(area)
        .caption(&series.title, (FONT, 18))
        .margin(12)
        .margin_right(24)
        .x_label_area_size(42)
        .y_label_area_size(62)
        .build_cartesian_2d(sizes.log_scale().base(2.0), decades.log_scale())?;
    chart
        .configure_mesh()
        .x_desc("size")
        .y_desc("µs")
        .label_style((FONT, 14))
        .x_label_formatter(&|bytes| size(bytes.round() as usize))
        .x_labels(7)
        .x_max_light_lines(0)
        .y_label_formatter(&|time| ((time * 1e3).round() / 1e3).to_string())
        .y_labels(8)
        .bold_line_style(RGBColor(215, 215, 215))
        .light_line_style(RGBColor(243, 243, 243))
        .draw()?;
    for (name, &colour) in series.contenders.iter().zip(COLOURS.iter().cycle()) {
        let own = series.rows.iter().filter(|row| row.contender == *name);
        let points: Vec<_> = own.map(|row| (row.bytes as f64, row.microseconds)).collect();
        if !points.is_empty() {
            let line = LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3);
            let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(3));
            chart.draw_series(line)?.label(name).legend(key);
        }
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 15))
        .background_style(WHITE.mix(0.6))
        .draw()?)
}
