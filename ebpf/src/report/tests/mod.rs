mod kernel;
mod object;
mod rig;
