//! Draws the time of a change against the number of its rules.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use plotters::prelude::*;

use crate::table::{short, thousands};

pub struct Point {
    pub rules: usize,
    pub ours: Duration,
    pub theirs: Duration,
}

pub fn draw(path: &Path, runc: &str, points: &[Point]) -> Result<()> {
    let area = SVGBackend::new(path, (720, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let font = |size| ("sans-serif", size).into_font();
    let sizes = points.iter().map(|point| point.rules as f64).collect();
    let mut chart = ChartBuilder::on(&area)
        .caption("Median time to put a new policy in force", font(20))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d((10.0..20_000.0).log_scale().with_key_points(sizes), (1e-4..10.0).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(font(15))
        .x_desc("rules")
        .x_label_formatter(&|&rules| thousands(rules as usize))
        .y_label_formatter(&|&seconds: &f64| format!("{:?}", Duration::from_micros((seconds * 1e6).round() as u64)))
        .draw()?;

    let theirs = (format!("{runc}: its bpf(2) calls alone"), RGBColor(213, 94, 0), -20, false);
    let ours = ("cgdev: the whole call, with its sync".to_owned(), RGBColor(0, 114, 178), 10, true);
    for (label, colour, offset, is_ours) in [theirs, ours] {
        let times = points.iter().map(|point| (point.rules as f64, if is_ours { point.ours } else { point.theirs }));
        let line =
            LineSeries::new(times.clone().map(|(rules, time)| (rules, time.as_secs_f64())), colour.stroke_width(2));
        let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2));
        chart.draw_series(line)?.label(label).legend(key);
        chart.draw_series(times.map(|(rules, time)| {
            EmptyElement::at((rules, time.as_secs_f64()))
                + Circle::new((0, 0), 4, colour.filled())
                + Text::new(short(time), (-22, offset), font(14).color(&colour))
        }))?;
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(font(15)).background_style(WHITE).draw()?;
    Ok(area.present()?)
}
