//! A 0/1 target for each of several outputs.

#[derive(Clone, Copy)]
pub struct Indicator<'a> {
    /// Where each output's rows start, and the last one's end.
    pub starts: &'a [usize],
    /// The increasing rows that are 1, for each output in turn.
    pub rows: &'a [u32],
    /// For each output, the factor on the weight of a row that is 0, and of one that is 1.
    pub factors: &'a [f64],
}

impl<'a> Indicator<'a> {
    pub fn factor(&self, output: usize, is_set: bool) -> f64 {
        self.factors[2 * output + usize::from(is_set)]
    }

    /// Whether each of the increasing `rows` is 1.
    pub fn column(&self, output: usize, rows: &'a [u32]) -> impl Iterator<Item = bool> + use<'a> {
        let mut set = self.rows[self.starts[output]..self.starts[output + 1]].iter().peekable();
        rows.iter().map(move |row| {
            while set.next_if(|&other| other < row).is_some() {}
            set.peek() == Some(&row)
        })
    }
}
