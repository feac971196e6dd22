//! The latency percentiles as SVG: a panel for each scenario and stage, and a line for each broker.
//!
//! Both axes are logarithmic. The horizontal one counts nines, so that the tail gets most of the room.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::{Report, Runs, Stage, median};

const PANEL_SIZE: (u32, u32) = (620, 380);
const NINES: u32 = 5;
const POINTS_PER_NINE: u32 = 25;
/// From Okabe and Ito's palette, which stays distinct with colour blindness.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// Nines and nanoseconds. Empty for a broker that fell behind.
type Curve = Vec<(f64, f64)>;

/// The median over the runs at each percentile, as in the table.
fn curves(runs: &Runs, stage: Stage) -> Vec<Curve> {
    let curve = |samples: &Vec<super::Sample>| {
        let point = |step| {
            let nines = f64::from(step) / f64::from(POINTS_PER_NINE);
            let quantile = 1.0 - 10f64.powf(-nines);
            let time_ns =
                median(samples.iter().filter_map(|sample| sample.latency_ns(stage, quantile)))?;
            time_ns.is_finite().then_some((nines, time_ns.max(1.0)))
        };
        (0..=NINES * POINTS_PER_NINE).filter_map(point).collect()
    };
    runs.0.iter().map(curve).collect()
}

fn percentile_label(nines: &f64) -> String {
    format!("{:.*}%", (*nines as usize).saturating_sub(2), 100.0 - 100.0 * 10f64.powf(-nines))
}

fn decade_label(time_ns: &f64) -> String {
    super::table::time(time_ns.round()).replace(".00 ", " ").replace(".0 ", " ")
}

impl Report<'_> {
    /// `None` if no latency was measured.
    pub fn plot(&self) -> Result<Option<String>> {
        let mut panels = Vec::new();
        for (scenario, runs) in self.plan.scenarios.iter().zip(&self.runs) {
            for stage in [Stage::Delivery, Stage::Confirm] {
                panels.push((
                    format!("{}: publish to {}", scenario.name, stage.name()),
                    curves(runs, stage),
                ));
            }
        }
        panels.retain(|(_, curves)| curves.iter().any(|curve| !curve.is_empty()));
        if panels.is_empty() {
            return Ok(None);
        }
        let (rows, columns) = (panels.len().div_ceil(2), panels.len().min(2));
        let mut svg = String::new();
        {
            let size = (PANEL_SIZE.0 * columns as u32, PANEL_SIZE.1 * rows as u32);
            let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            root.fill(&WHITE)?;
            for (area, (title, curves)) in root.split_evenly((rows, columns)).iter().zip(panels) {
                self.draw_panel(area, &title, curves)?;
            }
            root.present()?;
        }
        Ok(Some(svg))
    }

    fn draw_panel(
        &self,
        area: &DrawingArea<SVGBackend, Shift>,
        title: &str,
        curves: Vec<Curve>,
    ) -> Result<()> {
        let decades = || curves.iter().flatten().map(|(_, time_ns)| time_ns.log10());
        let low = decades().fold(f64::INFINITY, f64::min).floor();
        let high = decades().fold(0.0, f64::max).floor() + 1.0;
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 20))
            .margin(12)
            .margin_right(36)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(
                0.0..f64::from(NINES),
                (10f64.powf(low)..10f64.powf(high)).log_scale(),
            )?;
        chart
            .configure_mesh()
            .x_labels(NINES as usize + 1)
            .x_label_formatter(&percentile_label)
            .x_desc("percentile")
            .y_label_formatter(&decade_label)
            .label_style(("sans-serif", 15))
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.12))
            .draw()?;
        for ((broker, curve), colour) in
            self.plan.brokers.iter().zip(curves).zip(COLOURS.iter().cycle())
        {
            let style = colour.stroke_width(2);
            let note = if curve.is_empty() { " (fell behind)" } else { "" };
            chart
                .draw_series(LineSeries::new(curve, style))?
                .label(format!("{}{note}", broker.name))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerRight).label_font(("sans-serif", 15));
        Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
    }
}
