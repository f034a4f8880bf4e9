//! How a table's rows are arranged for display. A layout only names columns of the batch, so every format
//! shows the same numbers.

/// How a cell is written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Style {
    /// A text or a number, as it is.
    #[default]
    Plain,
    /// The string in [`Column::name`] itself, as a fixed label in every row.
    Constant,
    /// A number with a fixed count of decimal places.
    Decimal {
        /// The number of decimal places.
        places: usize,
        /// Whether a positive number gets its sign, as a difference does.
        is_signed: bool,
        /// Whether the columns `NAME_low` and `NAME_high` follow in brackets.
        has_interval: bool,
    },
    /// A float is rounded to four significant digits, and any other value is written as it is.
    Significant,
}

/// One displayed column. A cell is bold where the batch's column `NAME_best` is true.
#[derive(Clone, Debug, Default)]
pub struct Column {
    /// The name of the batch's column that holds the values.
    pub name: String,
    /// Its heading, in which `{NAME}` stands for the value of another column.
    pub heading: String,
    /// How its cells are written.
    pub style: Style,
    /// If set, the column is shown only when some row has a value other than NULL, 0 or false in the named
    /// column.
    pub condition: Option<&'static str>,
    /// If set, names a column whose text is appended to each cell.
    pub remark: Option<&'static str>,
    /// Whether it is repeated for each value of the [`Pivot`]'s column.
    pub is_repeated: bool,
    /// If set, names a column whose text goes before the heading. LaTeX puts it above all columns that share it.
    pub group: Option<&'static str>,
}

impl Column {
    /// A column in any style.
    pub fn new(name: &str, heading: &str, style: Style) -> Self {
        Self { name: name.into(), heading: heading.into(), style, ..Self::default() }
    }

    /// A text or a count.
    pub fn plain(name: &str, heading: &str) -> Self {
        Self::new(name, heading, Style::Plain)
    }

    /// An estimate without its interval.
    pub fn value(name: &str, heading: &str) -> Self {
        Self::new(name, heading, Style::Decimal { places: 3, is_signed: false, has_interval: false })
    }

    /// An estimate with its interval.
    pub fn estimate(name: &str, heading: &str) -> Self {
        Self::new(name, heading, Style::Decimal { places: 3, is_signed: false, has_interval: true })
    }

    /// A signed estimate with its interval.
    pub fn difference(name: &str, heading: &str) -> Self {
        Self::new(name, heading, Style::Decimal { places: 3, is_signed: true, has_interval: true })
    }

    /// Sets the column's [`Self::condition`].
    pub fn when(self, condition: &'static str) -> Self {
        Self { condition: Some(condition), ..self }
    }

    /// Sets the column's [`Self::remark`].
    pub fn with_remark(self, remark: &'static str) -> Self {
        Self { remark: Some(remark), ..self }
    }

    /// Makes the column repeat for each value of [`Pivot::across`].
    pub fn repeated(self) -> Self {
        Self { is_repeated: true, ..self }
    }
}

/// Puts several of the batch's rows side by side in one line.
#[derive(Clone, Copy, Debug)]
pub struct Pivot {
    /// Rows that agree in these columns share a line.
    pub line: &'static [&'static str],
    /// Each value of this column gets its own copy of the repeated columns.
    pub across: &'static str,
    /// What a cell shows if there is no row for it.
    pub missing: &'static str,
}

/// One arrangement of a table's rows.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The columns whose texts are printed as the title. A new table begins wherever one of them changes.
    pub title: &'static [&'static str],
    /// Only rows in which this column is true are shown.
    pub filter: Option<&'static str>,
    /// The columns of each line that a row is printed as. Most layouts have one line; the first gives the
    /// headings.
    pub lines: Vec<Vec<Column>>,
    /// How rows are put side by side, if they are.
    pub pivot: Option<Pivot>,
    /// If set, names the columns x and y of a plot, which the terminal shows in place of lines.
    pub plot: Option<[&'static str; 2]>,
}

impl Layout {
    /// A layout with one line per row, under a title made from the columns `title`.
    pub fn new(title: &'static [&'static str], columns: impl IntoIterator<Item = Column>) -> Self {
        Self { title, lines: vec![columns.into_iter().collect()], ..Self::default() }
    }

    /// Sets the layout's [`Self::filter`].
    pub fn only(self, filter: &'static str) -> Self {
        Self { filter: Some(filter), ..self }
    }

    /// Sets the layout's [`Pivot`].
    pub fn pivot(self, line: &'static [&'static str], across: &'static str, missing: &'static str) -> Self {
        Self { pivot: Some(Pivot { line, across, missing }), ..self }
    }
}
