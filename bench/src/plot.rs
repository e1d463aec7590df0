use std::ops::Range;
use std::path::Path;

use plotters::prelude::*;

const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(120, 120, 120),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub struct Plot<'a> {
    pub name: &'a str,
    pub title: &'a str,
    pub x: (&'a str, Range<f64>),
    pub y: (&'a str, Range<f64>),
}

pub type Line<'a> = (&'a str, Vec<(f64, f64)>);

impl Plot<'_> {
    /// Writes the SVG file, and returns the Markdown that shows it.
    pub fn write(self, directory: &Path, lines: Vec<Line<'_>>) -> anyhow::Result<String> {
        self.write_labelled(directory, lines, &whole)
    }

    /// As [`Self::write`], with `x_label` to name the values on the horizontal axis.
    pub fn write_labelled(
        self,
        directory: &Path,
        lines: Vec<Line<'_>>,
        x_label: &dyn Fn(&f64) -> String,
    ) -> anyhow::Result<String> {
        let path = directory.join(format!("{}.svg", self.name));
        let area = SVGBackend::new(&path, (760, 400)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(self.title, ("sans-serif", 20))
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(self.x.1, self.y.1)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 15))
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .x_label_formatter(x_label)
            .y_label_formatter(&whole)
            .draw()?;
        for ((label, points), colour) in lines.into_iter().zip(COLOURS) {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(points, style))?
                .label(label)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 15))
            .background_style(WHITE)
            .draw()?;
        area.present()?;
        Ok(format!("![{}](plots/{}.svg)\n", self.title, self.name))
    }
}

fn whole(value: &f64) -> String {
    format!("{value:.0}")
}
