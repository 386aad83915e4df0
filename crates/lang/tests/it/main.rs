mod diagnostics;
mod fuzz;
mod limits;
mod manual;
mod models;
mod names;
mod program;
mod values;
