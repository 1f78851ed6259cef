"""Survival trees and forests, grown by one kernel on binned covariates."""
