mod diagnostics;
mod fuzz;
mod limits;
mod manual;
mod names;
mod program;
mod values;
