//! Draws plots as SVG. They have no background, and their colours are middle tones that show on light and dark pages.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Plot, PlotKind, Series};
use crate::figures::{format_exact, three_digits};

const WIDTH: u32 = 760;
const TEXT_COLOUR: RGBColor = RGBColor(119, 127, 137);
const COLOURS: [RGBColor; 4] =
    [RGBColor(47, 129, 217), RGBColor(214, 112, 28), RGBColor(38, 154, 108), RGBColor(176, 98, 204)];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(super) fn draw(plot: &Plot) -> Result<String> {
    let height = match plot.form {
        PlotKind::Lines { .. } => 360,
        PlotKind::Bars => 60 + 28 * plot.series.len() as u32,
    };
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        let area = page.margin(8, 8, 8, 8).titled(&plot.title, text_style(20, &TEXT_COLOUR))?;
        match &plot.form {
            PlotKind::Lines { x_label } => draw_lines(&area, &plot.series, x_label)?,
            PlotKind::Bars => draw_bars(&area, &plot.series)?,
        }
        page.present()?;
    }
    Ok(svg)
}

fn text_style(size: u32, colour: &RGBColor) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(colour)
}

fn max_value(series: &[Series]) -> f64 {
    series.iter().flat_map(|series| &series.points).map(|point| point.1).fold(0.0, f64::max)
}

fn draw_lines(area: &Area, series: &[Series], x_label: &str) -> Result<()> {
    let mut xs: Vec<_> = series.iter().flat_map(|series| &series.points).map(|point| point.0).collect();
    xs.sort_by(f64::total_cmp);
    xs.dedup();
    let x_axis = (xs[0] / 1.3..xs[xs.len() - 1] * 1.3).log_scale().with_key_points(xs);
    let (area, legend) = area.split_horizontally(WIDTH - 150);
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .x_label_area_size(48)
        .y_label_area_size(56)
        .build_cartesian_2d(x_axis, 0.0..max_value(series) * 1.1)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .y_labels(6)
        .max_light_lines(0)
        .bold_line_style(TEXT_COLOUR.mix(0.25))
        .axis_style(TEXT_COLOUR)
        .label_style(text_style(17, &TEXT_COLOUR))
        .x_desc(x_label)
        .x_label_formatter(&|x| format_exact(*x))
        .y_label_formatter(&|y| format_exact((y * 1e6).round() / 1e6))
        .draw()?;
    for ((series, colour), y) in series.iter().zip(COLOURS.iter().cycle()).zip((24..).step_by(24)) {
        chart.draw_series(LineSeries::new(series.points.clone(), colour.filled().stroke_width(2)).point_size(3))?;
        legend.draw(&Circle::new((10, y), 4, colour.filled()))?;
        legend.draw_text(&series.label, &text_style(17, colour).pos(Pos::new(HPos::Left, VPos::Center)), (22, y))?;
    }
    Ok(())
}

fn draw_bars(area: &Area, series: &[Series]) -> Result<()> {
    let labels_end = 290;
    let max_bar_width = f64::from(WIDTH) - 380.0;
    let label_style = |side| text_style(17, &TEXT_COLOUR).pos(Pos::new(side, VPos::Center));
    for (bar, y) in series.iter().zip((26..).step_by(28)) {
        let value = bar.points[0].1;
        let end = labels_end + (value / max_value(series) * max_bar_width).ceil() as i32;
        area.draw_text(&bar.label, &label_style(HPos::Right), (labels_end - 8, y))?;
        area.draw(&Rectangle::new([(labels_end, y - 9), (end, y + 9)], COLOURS[0].filled()))?;
        area.draw_text(&three_digits(value), &label_style(HPos::Left), (end + 8, y))?;
    }
    Ok(())
}
