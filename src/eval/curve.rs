//! A chart of cut-offs against dead air, with a line for each source and a point for each eagerness.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use plotters::prelude::*;

use super::{Figure, Report};

/// Returns the chart as SVG.
pub fn draw_curve(reports: &[(f32, Report)]) -> Result<String> {
    let mut lines = BTreeMap::<&str, Vec<(f32, (f64, f64))>>::new();
    for (eagerness, report) in reports {
        for (source, figures) in report.rows() {
            let value = |name| figures.iter().find(|figure: &&Figure| figure.name == name).map(|figure| figure.value);
            if let (Some(dead_air), Some(cut_offs)) = (value("dead_air_mean_ms"), value("cut_off_rate")) {
                lines.entry(source).or_default().push((*eagerness, (dead_air, 100.0 * cut_offs)));
            }
        }
    }
    ensure!(!lines.is_empty(), "the chart needs clips of whole turns, labelled with `speech`");
    let points = lines.values().flatten().map(|(_, point)| point);
    let (right, top) = points.fold((1000.0, 10.0), |(right, top), (x, y)| (x.max(right), y.max(top)));

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (720, 460)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .caption("Cut-offs against dead air, at each eagerness", ("sans-serif", 20))
            .margin(16)
            .set_left_and_bottom_label_area_size(52)
            .build_cartesian_2d(0.0..right * 1.1, 0.0..top * 1.1)?;
        let whole = |value: &f64| format!("{value:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("Mean dead air, ms").y_desc("Cut-offs, % of pauses").label_style(("sans-serif", 15));
        mesh.max_light_lines(0).x_label_formatter(&whole).y_label_formatter(&whole).draw()?;
        for (index, (source, points)) in lines.into_iter().enumerate() {
            let colour = HSLColor((0.6 + 0.38 * index as f64).fract(), 0.7, 0.4);
            chart
                .draw_series(LineSeries::new(points.iter().map(|(_, point)| *point), colour.stroke_width(2)))?
                .label(source.escape_debug().to_string())
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
            chart.draw_series(points.iter().map(|(eagerness, point)| {
                let label = Text::new(eagerness.to_string(), (5, -13), ("sans-serif", 12).into_font().color(&colour));
                EmptyElement::at(*point) + Circle::new((0, 0), 3, colour.filled()) + label
            }))?;
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 15))
            .draw()?;
    }
    Ok(svg)
}
