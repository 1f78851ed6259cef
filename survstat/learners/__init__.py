"""Models without coefficients to interpret: boosting, trees and support vector machines."""
