mod encodings;
mod fields;
mod files;
mod fuzz;
mod reading;
mod writing;
